"""The Jinja environment in which charts and pages are drawn. Every value comes out as text."""

from importlib.resources import files

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from branchwork.charts.chart import PALETTE, TONES
from branchwork.runtime.controls import plain


def environment(*packages: str) -> Environment:
    """Finds templates in the `templates` folder of each of `packages`, and then the charts' own."""
    made = Environment(
        loader=ChoiceLoader([PackageLoader(package) for package in (*packages, __package__)]),
        autoescape=True,
        auto_reload=False,
        optimized=False,  # compiling takes longer than rendering
        finalize=_as_text,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    made.globals |= {"tones": TONES, "percent": _percent, "tone_class": _tone_class}
    return made


def style_sheet() -> str:
    """What a page needs in order to show the macros of `charts.html`."""
    tones = (
        f".tone{n} {{ --tone: light-dark({light}, {dark}); }}\n" for n, (light, dark) in enumerate(PALETTE)
    )
    return "".join(tones) + files(__package__).joinpath("templates/charts.css").read_text(encoding="utf-8")


def _as_text(value: object) -> str:
    """Every value passes through here, and then through autoescape."""
    return value if isinstance(value, Markup) else plain(value)


def _percent(value: float) -> str:
    return f"{value:.2f}%"


def _tone_class(tone: int) -> str:
    return f"tone{tone % TONES}{' dashed' if tone // TONES % 2 else ''}"
