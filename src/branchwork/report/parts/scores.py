"""Validation scores, over time and against each parameter."""

import math
from typing import NamedTuple, cast

from branchwork.charts import (
    TONES,
    Axis,
    Chart,
    Dot,
    Line,
    Tick,
    categorical,
    linear,
    logarithmic,
    running_time,
    staircase,
)
from branchwork.config.space import Choice, Range
from branchwork.ledger.experiments import Experiment
from branchwork.ledger.history import History
from branchwork.report.markers import Markers
from branchwork.report.wording import value_text

_FAR = 10
"""A score is off the scale if it is this many times further from the best than most scores are."""
_SHELF = 9
"""Percent of the score axis set aside for failures, and again for scores that are off the scale."""
_NUDGE = 0.2
"""How far a mark may lie from its choice or whole number, in steps."""
_LABEL_ROOM = 32
"""Characters that the labels of a parameter's choices share."""


class Scores(NamedTuple):
    over_time: Chart
    by_param: dict[str, Chart]


def scores_of(history: History, markers: Markers) -> Scores | None:
    if not history.has_scores:
        return None
    axis = score_axis(history)
    marks = [(history.experiments[id], marker) for id, marker in markers.items() if id in history.experiments]
    marks.sort(key=lambda mark: (mark[1].leads, mark[1].status == "accepted"))  # drawn last, so on top
    timed = [Dot(e.ended, _height(e), marker) for e, marker in marks]
    return Scores(
        over_time=Chart(running_time(history.clock), axis, _best_lines(history), timed),
        by_param={
            name: Chart(
                _param_axis(name, dimension),
                axis,
                dots=[
                    Dot(_position(e, name, dimension), _height(e), marker)
                    for e, marker in marks
                    if name in e.proposal.params and dimension.contains(e.proposal.params[name])
                ],
            )
            for name, dimension in history.campaign.space.items()
        },
    )


def score_axis(history: History) -> Axis:
    """One diverged run must not flatten the rest, so it lies on a shelf at the worse end, as failures do."""
    scores = [experiment.result.score for experiment in history.experiments.values()]
    ranked = sorted((score for score in scores if score is not None), key=history.merit, reverse=True)
    best, typical = ranked[0], ranked[(len(ranked) - 1) * 3 // 4]
    shown = {score for score in ranked if best == typical or abs(score - best) <= _FAR * abs(typical - best)}
    maximize = history.campaign.goal == "maximize"
    spans_decades = not maximize and 0 < 100 * min(shown) < max(shown)
    scale = (logarithmic if spans_decades else linear)("validation score", shown)

    unscored = {e.result.status for e in history.experiments.values() if e.result.score is None}
    needed = {name: name in unscored for name in ("failed", "stopped")}
    needed["far worse"] = not shown.issuperset(ranked)
    names = [name for name in needed if needed[name]]
    shelves = {
        name: _SHELF * (n + 0.5) if maximize else 100 - _SHELF * (n + 0.5) for n, name in enumerate(names)
    }
    taken = _SHELF * len(shelves)

    def squeezed(at: float) -> float:
        return at * (100 - taken) / 100 + (taken if maximize else 0)

    def place(score: float | None) -> float:
        if score in shown:
            return squeezed(scale.place(score))
        return shelves["failed" if score is None else "stopped" if math.isnan(score) else "far worse"]

    ticks = [Tick(squeezed(at), label) for at, label in scale.ticks]
    return Axis(scale.title, place, ticks + [Tick(at, name) for name, at in shelves.items()])


def _height(experiment: Experiment) -> float | None:
    """The score. Without one, None stands for a failure and NaN for an experiment that was stopped."""
    result = experiment.result
    return math.nan if result.score is None and result.status != "failed" else result.score


def _best_lines(history: History) -> list[Line]:
    """One for each trace, or one for all where traces are too many to tell apart or pass nothing on."""
    by_trace = history.inherits and len(history.traces) <= TONES
    records: dict[int, list[tuple[float, float]]] = {}
    for experiment in filter(history.can_win, history.experiments.values()):
        score = experiment.result.score or 0.0
        points = records.setdefault(experiment.proposal.trace if by_trace else 0, [])
        if not points or history.merit(score) > history.merit(points[-1][1]):
            points.append((experiment.ended, score))
    return [
        Line(
            f"trace {trace}" if by_trace else "the best so far",
            trace % TONES,
            staircase([*points, (history.clock, points[-1][1])]),
        )
        for trace, points in sorted(records.items())
    ]


def _param_axis(name: str, dimension: Range | Choice) -> Axis:
    """The whole range that was open to search, tried or not."""
    if isinstance(dimension, Range):
        whole = dimension.type == "int"
        ends = (dimension.low - _NUDGE * whole, dimension.high + _NUDGE * whole)
        return (logarithmic if dimension.log else linear)(name, ends, whole=whole)
    axis = categorical(name, [value_text(choice) for choice in dimension.choices])
    room = _LABEL_ROOM // len(axis.ticks)
    ticks = [Tick(at, label if len(label) <= room else f"{label[: room - 1]}…") for at, label in axis.ticks]
    return axis._replace(ticks=ticks)


def _position(experiment: Experiment, name: str, dimension: Range | Choice) -> float:
    value = experiment.proposal.params[name]
    exact = dimension.index(value) if isinstance(dimension, Choice) else cast(float, value)
    scatter = experiment.proposal.seed % 101 / 50 - 1  # from -1 to 1, and the same in every report
    return exact + _NUDGE * scatter if dimension.size else exact
