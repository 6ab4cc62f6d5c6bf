"""The report: one HTML file that loads nothing."""

from base64 import b64encode
from hashlib import sha256
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from markupsafe import Markup

from branchwork.agents.streams import latest_reports
from branchwork.config.units import spell_seconds
from branchwork.report import charts, wording
from branchwork.report.controls import plain
from branchwork.report.parts.answer import answer_of, verdict_on
from branchwork.report.parts.artifacts import Artifacts
from branchwork.report.parts.beliefs import beliefs_of
from branchwork.report.parts.grpo import player_of
from branchwork.report.parts.lineage import lineage_of
from branchwork.report.parts.metabbo import optimizer_of
from branchwork.report.parts.scores import scores_of
from branchwork.report.parts.timeline import timeline_of
from branchwork.report.status import status_of
from branchwork.search.history import History
from branchwork.store import Store
from branchwork.store.layout import CampaignKeys


def render_report(store: Store, history: History) -> str:
    """The page for a campaign in any state."""
    campaign, status, artifacts = history.campaign, status_of(store, history), Artifacts(store, history)
    style, script = _asset("page.css") + _asset("charts.css"), _asset("page.js")
    return _template().render(
        policy=f"default-src 'none'; img-src data:; style-src {_hash(style)}; script-src {_hash(script)}",
        style=Markup(style),
        script=Markup(script),
        history=history,
        campaign=campaign,
        status=status,
        leader=charts.leader(history),
        answer=answer_of(status),
        optimizer=optimizer_of(history, artifacts) if campaign.workload.kind == "metabbo" else None,
        player=player_of(history, artifacts) if campaign.workload.kind == "grpo" else None,
        faults=artifacts.faults,
        lineage=lineage_of(history),
        scores=scores_of(history),
        markers=[charts.marker_of(history, id) for id in history.proposals],
        timeline=timeline_of(history, running=status.state == "running") if history.proposals else None,
        beliefs={name: beliefs_of(report) for name, report in latest_reports(store, campaign.name).items()},
    )


def save_report(store: Store, history: History) -> str:
    """Write the report into the store, and return its path or URL."""
    key = CampaignKeys(history.campaign.name).report
    store.put(key, render_report(store, history).encode())
    return f"{store.url}/{key}"


def _template() -> Template:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        finalize=_as_text,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"tones": charts.TONES, "percent": "{:.2f}%".format}
    environment.filters |= {
        "base64": _base64,
        "budget_text": wording.budget_text,
        "duration": spell_seconds,
        "error_summary": wording.error_summary,
        "interval": wording.interval,
        "number": wording.number,
        "value_text": wording.value_text,
        "verdict": verdict_on,
    }
    return environment.get_template("page.html")


def _as_text(value: object) -> str:
    """Every value passes through here, and then through autoescape."""
    return value if isinstance(value, Markup) else plain(value)


def _asset(name: str) -> str:
    return files(__package__).joinpath("templates", name).read_text(encoding="utf-8")


def _hash(inline: str) -> str:
    """What lets this style sheet or script, and no other, through the Content-Security-Policy."""
    return f"'sha256-{_base64(sha256(inline.encode()).digest())}'"


def _base64(content: bytes) -> str:
    return b64encode(content).decode()
