"""Two or more campaigns side by side."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from branchwork.charts import Chart, Line, line_chart, running_time, staircase
from branchwork.config.campaign import Campaign
from branchwork.ledger.experiments import Experiment
from branchwork.ledger.history import History
from branchwork.report.curves import in_order_of_interest
from branchwork.report.markers import leader
from branchwork.report.parts.artifacts import Artifacts
from branchwork.report.parts.learning import curve_chart
from branchwork.report.status import Status, status_of
from branchwork.store import Store
from branchwork.store.progress import Curves
from branchwork.ui.responses import ledgers_of, link_of, page

_MOST_CHARTS = 6


class Side(NamedTuple):
    campaign: Campaign
    status: Status
    splits: str | None
    code: str
    leader: Experiment | None
    curves: Curves
    """The leader's, the most interesting first."""
    records: list[tuple[int, float, float]]
    """Each time that the best score improved: experiments so far, seconds so far, and the score."""


def side_by_side(request: Request) -> Response:
    ledgers, names = ledgers_of(request), list(dict.fromkeys(request.query_params.getlist("name")))
    if len(names) < 2:
        raise HTTPException(400, "Tick two or more campaigns in the list to compare them.")
    sides = {}
    for name in names:
        with ledgers.current(name) as history:
            sides[name] = _side(ledgers.store, history)
    styles = {name: Line(name, tone, ()) for tone, name in enumerate(names)}
    curves = {name: side.curves for name, side in sides.items()}
    leaders = [side.leader for side in sides.values() if side.leader]
    return page(
        request,
        "compare.html",
        sides=sides,
        links={name: link_of(request, name) for name in names},
        styles=styles,
        differences=_differences(list(sides.values())),
        params=_union(each.proposal.params for each in leaders),
        metrics=_union(each.result.metrics for each in leaders),
        progress=_progress(sides, styles),
        curves=[curve_chart(metric, curves, styles) for metric in _union(curves.values())[:_MOST_CHARTS]],
    )


def _side(store: Store, history: History) -> Side:
    records: list[tuple[int, float, float]] = []
    for count, experiment in enumerate(history.experiments.values(), 1):
        score = experiment.result.score or 0.0
        if history.can_win(experiment) and (
            not records or history.merit(score) > history.merit(records[-1][2])
        ):
            records.append((count, experiment.ended, score))
    id = leader(history)
    curves = Artifacts(store, history).curves([id]).get(id, {}) if id else {}
    return Side(
        history.campaign,
        status_of(store, history),
        history.opened.splits,
        history.experiments[id].code if id else history.versions.code,
        history.experiments[id] if id else None,
        {name: curves[name] for name in in_order_of_interest(history, curves) if len(curves[name]) > 1},
        records,
    )


def _differences(sides: list[Side]) -> list[str]:
    """What the campaigns do not share, among the things that their scores depend on."""
    traits: dict[str, list[object]] = {
        "goal": [side.campaign.goal for side in sides],
        "data or its split": [side.splits for side in sides],
        "workload": [side.campaign.workload for side in sides],
        "code": [side.code for side in sides],
    }
    return [name for name, values in traits.items() if any(value != values[0] for value in values)]


def _progress(sides: Mapping[str, Side], styles: Mapping[str, Line]) -> list[Chart]:
    """The best score so far, by experiments and by running time."""
    by_count, by_time = [], []
    for name, side in sides.items():
        if side.records:
            steps = [*side.records, (side.status.recorded, side.status.seconds, side.records[-1][2])]
            by_count.append(styles[name]._replace(points=staircase([(count, y) for count, _, y in steps])))
            by_time.append(styles[name]._replace(points=staircase([(time, y) for _, time, y in steps])))
    if not by_count:
        return []
    scores = [score for side in sides.values() for *_, score in side.records]
    minimized = all(side.campaign.goal == "minimize" for side in sides.values())
    chart = line_chart(
        "experiments", "best validation score", by_count, log_y=minimized and 100 * min(scores) < max(scores)
    )
    return [chart, Chart(running_time(max(side.status.seconds for side in sides.values())), chart.y, by_time)]


def _union(mappings: Iterable[Mapping[str, object]]) -> list[str]:
    return list(dict.fromkeys(name for mapping in mappings for name in mapping))
