"""The score against each metric that is an objective or has a limit, with the Pareto front."""

from typing import NamedTuple

from branchwork.charts import Axis, Chart, Dot, Line, linear, logarithmic, staircase
from branchwork.ledger.experiments import Experiment
from branchwork.ledger.history import History
from branchwork.report.markers import Markers, handicap
from branchwork.study.winner import pareto_front

_LIMIT_TONE = 15


class TradeOffs(NamedTuple):
    charts: dict[str, Chart]
    front: list[Experiment]
    outside: int
    """How many experiments with a score cannot win."""


def trade_offs_of(history: History, markers: Markers) -> TradeOffs | None:
    campaign, front = history.campaign, pareto_front(history)
    on_front = {experiment.id for experiment in front}
    ended = [e for e in history.experiments.values() if e.result.status not in ("failed", "stopped")]
    charts = {}
    for name in (*campaign.objectives, *campaign.constraints):
        dots = []
        for experiment in ended:
            if experiment.id in markers and name in experiment.result.metrics:
                stands_out = experiment.id in on_front if campaign.objectives else history.can_win(experiment)
                marker = markers[experiment.id]._replace(
                    tone=0, status="accepted" if stands_out else "rejected", faint=not stands_out
                )
                dots.append(Dot(experiment.result.metrics[name], experiment.result.score, marker))
        if dots:
            charts[name] = _chart(history, name, sorted(dots, key=lambda dot: not dot.marker.faint), front)
    return TradeOffs(charts, front, sum(bool(handicap(history, e)) for e in ended)) if charts else None


def _chart(history: History, name: str, dots: list[Dot], front: list[Experiment]) -> Chart:
    """The front is a line only where it lies in the plane of the chart."""
    campaign, scores = history.campaign, [dot.y for dot in dots if dot.y is not None]
    constraint, goal = campaign.constraints.get(name), campaign.objectives.get(name)
    limits = [end for end in (constraint.min, constraint.max) if end is not None] if constraint else []
    lines = [Line("limit", _LIMIT_TONE, [(limit, min(scores)), (limit, max(scores))]) for limit in limits]
    corners: list[tuple[float, float]] = []
    if list(campaign.objectives) == [name]:
        corners = staircase([(e.result.metrics[name], e.result.score or 0.0) for e in reversed(front)])
        lines.append(Line("Pareto front", 0, corners))
    title = f"{name}, {'higher' if goal == 'maximize' else 'lower'} is better" if goal else name
    across = _axis(title, [*(dot.x for dot in dots), *limits, *(x for x, _ in corners)])
    up = [*scores, *(y for _, y in corners)]
    return Chart(
        across, (_axis if campaign.goal == "minimize" else linear)("validation score", up), lines, dots
    )


def _axis(title: str, values: list[float]) -> Axis:
    return (logarithmic if 0 < 100 * min(values) < max(values) else linear)(title, values)
