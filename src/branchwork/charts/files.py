"""Charts as picture files. A PNG is the SVG, turned into pixels by resvg."""

import math
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

from resvg_py import svg_to_bytes

from branchwork.charts.chart import PALETTE, Chart
from branchwork.charts.templating import environment

_FONT = files("font_source_sans_pro").joinpath("files/SourceSansPro-Regular.ttf")
"""A bundled font, so that text is drawn on a machine that has none, such as a slim container."""
_ONE_CHART, _ONE_OF_MANY = (640, 400), (300, 220)


def save_figure(path: Path, charts: Sequence[Chart], *, title: str = "", columns: int = 4) -> None:
    """Draw charts in a grid, with one legend for all their lines.

    Args:
        path: The file to write: a PNG if its name ends in `.png`, or else an SVG.
        charts: One or more. Lines of the same name should have the same tone in all of them.
        title: Stands above the figure.
        columns: The most charts side by side.
    """
    columns = min(columns, len(charts))
    drawing = (
        environment()
        .get_template("figure.svg")
        .render(
            charts=charts,
            title=title,
            columns=columns,
            rows=math.ceil(len(charts) / columns),
            cell=_ONE_CHART if len(charts) == 1 else _ONE_OF_MANY,
            legend={line.name: line.tone for chart in charts for line in chart.lines if not line.faint},
            palette=PALETTE,
        )
    )
    png = path.suffix.lower() == ".png"
    path.write_bytes(svg_to_bytes(drawing, zoom=1.5, font_files=[str(_FONT)]) if png else drawing.encode())
