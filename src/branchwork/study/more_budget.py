"""Whether more budget is likely to help a campaign that has finished.

It *helps* if twice the budget gives a winner that is better by a margin: a tenth of the gap between the
median of the first scores and the best one, or the noise between runs if that is more. Where children
inherit, the first scores are those of barely trained models, so a hundredth of the gap counts. The constants
were chosen on `benchmarks/search/more_budget.py`, which counts how often each verdict is right. An
experiment that the model of the curves has stopped counts with the score that was expected of it.
"""

import math
from collections.abc import Sequence
from itertools import accumulate, islice
from statistics import median, stdev
from typing import Literal

from branchwork.agents.grid import grid_points
from branchwork.agents.protocol import identity
from branchwork.config.base import Frozen
from branchwork.config.space import Range
from branchwork.ledger.experiments import Experiment
from branchwork.ledger.history import History
from branchwork.search.budget import has_room, search_steps_left
from branchwork.search.step_budget import steps_to_set_aside
from branchwork.search.stopping import is_up_to_date
from branchwork.statistics import pooled_noise
from branchwork.study.forecast.decisions import HOPELESS

MARGIN, MARGIN_OF_TRAINING = 0.1, 0.01
"""The share of the gap by which a score must be better to count."""
FIRST = 7
"""This many first scores show what a setting gives that no search has chosen."""
FEWEST = 5
"""With fewer scores, there is no verdict."""
FEW_NEAR, MANY_NEAR = 2, 10
"""How many scores within the margin of the best, itself included, show that it stands out, or does not."""
_NOISE_SPREAD = 1.5
"""Scores differ only by noise if their standard deviation is at most this many times that of repeats."""
_AT_THE_END, _NEAR_THE_END = 0.02, 0.1
"""Shares of a range."""


class MoreBudget(Frozen):
    """Whether twice the budget is likely to give a clearly better winner."""

    helps: bool | None
    """None if the results cannot tell."""
    reason: str
    at_range_end: dict[str, Literal["low", "high"]] = {}
    """The params whose best values lie at an end of their range, so that a wider one may help."""


def more_budget(history: History) -> MoreBudget | None:
    """The verdict on a campaign that has finished with a winner; None for any other."""
    if not history.finished or history.winner is None:
        return None
    return _verdict(history).replace(at_range_end=_at_range_end(history))


def judge_settings(merits: Sequence[float], spent: Sequence[float], noise: float) -> MoreBudget:
    """The verdict where every experiment starts from nothing.

    Args:
        merits: The scores in record order, signed so that higher is better.
        spent: The share of the used budget that had been spent at each of them.
        noise: The standard deviation between runs of one experiment; 0 if none was seen.
    """
    if len(merits) < FEWEST:
        return _too_few(len(merits))
    best, least = max(merits), margin(merits, noise)
    if min(merits) == best:
        return MoreBudget(helps=None, reason="every score is the same")
    if stdev(merits) <= _NOISE_SPREAD * noise:
        return MoreBudget(helps=False, reason="the settings differ about as little as repeats of one do")
    near = sum(merit >= best - least for merit in merits)
    if near >= MANY_NEAR and _gain_since(merits, spent, 0.75) <= least:
        return MoreBudget(helps=False, reason=f"{near:,} experiments score about as well as the best")
    is_rising = _gain_since(merits, spent, 0.5) > least
    if near <= FEW_NEAR and is_rising:
        return MoreBudget(helps=True, reason="the best score improved in the second half, and stands out")
    if near <= FEW_NEAR and len(merits) < 2 * FIRST:
        return MoreBudget(helps=True, reason="the best score stands out among the few so far")
    if is_rising:
        return MoreBudget(helps=None, reason="the best score improved late, but others come near it")
    if near <= FEW_NEAR:
        return MoreBudget(helps=None, reason="the best score stands out, but it came early")
    return MoreBudget(helps=None, reason="the second half gained little, but too few good scores confirm it")


def judge_training(merits: Sequence[float], spent: Sequence[float], noise: float) -> MoreBudget:
    """As `judge_settings`, where children train on from their parents, so that gains come steadily."""
    if len(merits) < FEWEST:
        return _too_few(len(merits))
    least, latest = margin(merits, noise, MARGIN_OF_TRAINING), _gain_since(merits, spent, 0.75)
    if latest > 2 * least:
        return MoreBudget(
            helps=True, reason="the best score still improved in the last quarter of the budget"
        )
    if latest <= least and _gain_since(merits, spent, 0.5) <= 5 * least:
        return MoreBudget(helps=False, reason="the second half of the budget gained little")
    return MoreBudget(helps=None, reason="the best score improved, but little toward the end")


def margin(merits: Sequence[float], noise: float, share: float = MARGIN) -> float:
    """The least gain over the best of `merits` that counts as help."""
    return max(share * (max(merits) - median(merits[:FIRST])), noise)


def _gain_since(merits: Sequence[float], spent: Sequence[float], share: float) -> float:
    before = [merit for merit, then in zip(merits, spent, strict=True) if then <= share]
    return max(merits) - max(before, default=merits[0])


def _too_few(count: int) -> MoreBudget:
    have = "1 experiment has" if count == 1 else f"{count} experiments have"
    return MoreBudget(helps=None, reason=f"only {have} a score to go by")


def _verdict(history: History) -> MoreBudget:
    if has_room(history, history.campaign.budget, history.clock) or _has_steps_to_spare(history):
        return MoreBudget(helps=False, reason="the search ended with budget to spare")
    if not history.inherits and _has_tried_everything(history):
        return MoreBudget(helps=False, reason="every point of the space has been tried")
    experiments = history.experiments.values()
    used = list(accumulate(_cost(history, each) for each in experiments))
    merits, spent = list[float](), list[float]()
    for each, so_far in zip(experiments, used, strict=True):
        if _counts(history, each) and (merit := history.expected_merit(each)) is not None:
            may_be_luck = history.confirms_gains and not history.can_win(each)
            merits.append(min(merit, max(merits, default=merit)) if may_be_luck else merit)
            spent.append(so_far / (used[-1] or 1))
    scored = (each for each in experiments if each.is_current and history.can_win(each))
    noise = math.sqrt(pooled_noise(each.scores() for each in scored).variance)
    return (judge_training if history.inherits else judge_settings)(merits, spent, noise)


def _counts(history: History, experiment: Experiment) -> bool:
    """A stopped one counts with its expected score, unless it might have broken a constraint."""
    if experiment.result.status != "stopped":
        return experiment.is_current and history.is_eligible(experiment)
    is_last = experiment.id not in history.continued and is_up_to_date(history, experiment.id)
    return is_last and not (history.campaign.constraints or history.is_ruled_out(experiment))


def _has_steps_to_spare(history: History) -> bool:
    """Whether steps are the only limit, and had room for two more experiments before the confirmation.

    Room for one may only show that trainings have been shorter than expected.
    """
    campaign = history.campaign
    if campaign.budget.model_dump(exclude_none=True).keys() != {"steps"}:
        return False
    confirmed = sum(run.steps for each in history.confirmation if (run := history.result_of(each.id)))
    left = search_steps_left(history, campaign.budget) + confirmed
    return left >= 2 * campaign.repeats * steps_to_set_aside(history) > 0


def _cost(history: History, experiment: Experiment) -> float:
    """In the budget's own unit, since an experiment that was stopped early has used little of it."""
    budget = history.campaign.budget
    if budget.steps and history.usage.steps:
        return experiment.result.steps
    return experiment.ended - experiment.started if budget.time else 1


def _has_tried_everything(history: History) -> bool:
    """Whether each point of a finite space has run to its end or until it was hopeless, or is ruled out."""
    campaign = history.campaign
    if campaign.learns_space or not all(axis.size for axis in campaign.space.values()):
        return False
    hopeless = {
        id for id, stop in history.stops.items() if stop.chance is not None and stop.chance < HOPELESS
    }
    ended = (e for e in history.experiments.values() if e.result.status != "stopped" or e.id in hopeless)
    tried = {identity(history.in_current_space(each.params) or {}) for each in ended if each.is_current}
    most = 100 * len(tried)  # `where` may rule out nearly all of a space that is too large to go through
    points = list(islice(grid_points(campaign.space, lambda name: campaign.space[name].values()), most + 1))
    allowed = filter(campaign.conditions.allows, points)
    return len(points) <= most and all(identity(point) in tried for point in allowed)


def _at_range_end(history: History) -> dict[str, Literal["low", "high"]]:
    """The winner must be at the end, and the best three near it. Ends of 0 and 1 often cannot be moved."""
    top, winner = history.top(3), history.experiments[str(history.winner)]
    found: dict[str, Literal["low", "high"]] = {}
    if len(history.top(FEWEST)) < FEWEST or len({each.score for each in history.experiments.values()}) < 2:
        return found
    for name, axis in history.campaign.space.items():
        values = [each.params.get(name) for each in (winner, *top)]
        if not isinstance(axis, Range) or axis.size in (1, 2) or not all(map(axis.contains, values)):
            continue
        side: Literal["low", "high"] = "low" if axis.to_unit(values[0]) < 0.5 else "high"
        end = axis.from_unit(0 if side == "low" else 1)
        distances = [abs(axis.to_unit(value) - axis.to_unit(end)) for value in values]
        if end not in (0, 1) and distances[0] <= _AT_THE_END and max(distances) <= _NEAR_THE_END:
            found[name] = side
    return found
