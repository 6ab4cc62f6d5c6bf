"""How many steps a run has spent, by the curves that it has reported.

Curves may count different things, such as batches and epochs. The first run that succeeds decides which
curves count, and the ledger keeps their names, so that stopped and failed runs are counted by the same ones.
"""

import math
from collections.abc import Mapping
from itertools import islice
from typing import NamedTuple

from branchwork.config.metric_names import measures_quality
from branchwork.ledger.history import History
from branchwork.store.progress import Curve, Curves


class StepCount(NamedTuple):
    steps: float = 0
    last_step: float | None = None
    """The number of its last step, as the workload gave it."""
    curves: tuple[str, ...] = ()
    """The names of the curves that were counted, the main one first."""


def count_steps(
    history: History, id: str, curves: Curves, score: float | None = None, taken_over: float | None = None
) -> StepCount:
    """What the run `id` has spent by the `curves` of its training.

    `score` is given if it has succeeded. `taken_over` are the steps that it has from an experiment which it
    continues, and by default those that it is expected to have.
    """
    curves = {name: curve for name, curve in curves.items() if curve}
    known, named = history.trainings.step_curves, _named(history)
    names = [name for name in dict.fromkeys([*named, *curves]) if name in known and name in curves]
    if not names and (score is not None or not known):
        names = _choose(history, curves, score)
    if not names:
        return StepCount()
    steps = max(_own_steps(history, id, curves[name]) for name in names)
    steps = max(steps - (history.steps_before(id) if taken_over is None else taken_over), 0)
    return StepCount(steps, max(_last(curves[name]) for name in names), tuple(names))


def steps_taken_over(history: History, id: str, curves: Curves, first_steps: Mapping[str, float]) -> float:
    """The steps of `curves` that lie before the `first_steps` which the run `id` has itself reported."""
    counted = count_steps(history, id, curves).curves
    own = [name for name in counted if name in first_steps] or counted
    earlier = (
        {step: value for step, value in curves[name].items() if step < first_steps.get(name, math.inf)}
        for name in own
    )
    return min((_own_steps(history, id, curve) if curve else 0 for curve in earlier), default=0)


def expects_curves(history: History) -> bool:
    """Whether it is worth looking for curves: the campaign asks for them, or the workload may have some."""
    campaign = history.campaign
    is_asked_for = campaign.budget.steps or campaign.search.stop.kind not in ("auto", "none")
    return bool(is_asked_for) or not history.trainings.have_no_curves


def _named(history: History) -> list[str]:
    """The metrics that the campaign names for stopping and as its score."""
    campaign = history.campaign
    return [name for name in (campaign.search.stop.metric, campaign.workload.score_name) if name]


def _choose(history: History, curves: Curves, score: float | None) -> list[str]:
    """The main curve, and the others that count the same thing, since they end within one of its intervals.

    The main one is that of the stop or the score, or else the coarsest, such as epochs rather than batches.
    """
    named = _named(history)
    if score is None and named and not curves.keys() & named:
        return []  # what it has so far may count batches, where the budget is meant in epochs
    if history.campaign.workload.score_name:  # a figure that is printed once gives one such point
        curves = {name: curve for name, curve in curves.items() if len(curve) > 1 or _last(curve) > 1}

    def preference(name: str) -> tuple[float, ...]:
        curve = curves[name]
        is_curve = len(curve) > 1 or score is None
        traits = (*(name == each for each in named), score is not None and score in curve.values())
        return is_curve, *traits, measures_quality(name), len(curve) > 2 or score is None, -_length(curve)

    if not curves:
        return []
    main = max(curves, key=preference)
    first, *second = islice(curves[main], 2)
    interval, length = second[0] - first if second else 1, _length(curves[main])
    alike = (name for name in curves if name != main and abs(_length(curves[name]) - length) < interval)
    return [main, *alike]


def _own_steps(history: History, id: str, curve: Curve) -> float:
    """A child that numbers its steps on from a parent's last one has spent only those after it."""
    ends = (history.experiments[parent].result.last_step for parent in history.proposal(id).parents)
    first, last = next(iter(curve)), _last(curve)
    before = [end for end in ends if end is not None and end <= first and end < last]
    return last - max(before) if before else _length(curve)


def _length(curve: Curve) -> float:
    """Steps 0, 1, ..., 51 are 52. In 0, 100, 200, the first point is from before training."""
    first_two = list(islice((step for step in curve if step >= 0), 2))
    return max(_last(curve) + (first_two in ([0], [0, 1])), 0)


def _last(curve: Curve) -> float:
    return next(reversed(curve))
