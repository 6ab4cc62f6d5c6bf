"""What is left of `budget.steps`, and whether a campaign's runs spend it at all."""

import math

from branchwork.config.campaign import Budget
from branchwork.errors import UserError
from branchwork.ledger.history import History

MOST_WITHOUT_STEPS = 20
"""Under `budget.steps`, the campaign stops if this many runs in a row report none."""
FIRST_IN_FLIGHT = 2
"""Under `budget.steps`, at most this many runs are in flight until the length of a training is known."""


def free_steps(history: History, budget: Budget) -> float:
    """What is left of `budget.steps` once the runs in flight, and their `repeats`, have all ended."""
    if budget.steps is None:
        return math.inf
    usual = steps_to_set_aside(history)
    needed = sum(
        max(history.campaign.repeats * usual - history.steps_before(id), 0) for id in history.in_flight
    )
    needed += sum(
        steps_to_repeat(history, str(history.reruns[id].rerun_of)) for id in history.repeats_in_flight
    )
    return budget.steps - history.usage.steps - needed


def steps_to_set_aside(history: History) -> float:
    """What a new training may need; 0 while no length is known.

    Where lengths differ it is their upper quartile, since a longer one can be stopped at the limit. Without
    stopping it is the longest.
    """
    if not (lengths := sorted(history.trainings.lengths)):
        return 0
    return lengths[-1 - len(lengths) // 4 if history.campaign.stopping else -1]


def steps_to_repeat(history: History, id: str) -> float:
    """What another run of the recorded experiment `id` is expected to spend."""
    return history.steps_so_far(id) or steps_to_set_aside(history)


def has_steps_to_repeat(history: History, budget: Budget) -> bool:
    """Whether `budget.steps` covers the shortest training, or lets a run start that shows its length."""
    if budget.steps is None:
        return True
    if lengths := history.trainings.lengths:
        return free_steps(history, budget) >= min(lengths)
    is_first, was_reached = not history.unfinished, any(stop.at_limit for stop in history.stops.values())
    may_join = len(history.unfinished) < FIRST_IN_FLIGHT and history.campaign.repeats == 1
    return history.usage.steps < budget.steps and (
        is_first or (may_join and not (was_reached or lacks_steps(history)))
    )


def lacks_steps(history: History) -> bool:
    """Whether the campaign has a `budget.steps` that its runs would never spend."""
    trainings = history.trainings
    is_endless = trainings.have_no_curves or trainings.runs_without_steps >= MOST_WITHOUT_STEPS
    return history.campaign.budget.steps is not None and is_endless


def require_steps(history: History) -> None:
    """Raises a UserError if the campaign `lacks_steps`, and no run that may yet report some is waited for."""
    campaign = history.campaign
    if not lacks_steps(history) or (history.unfinished and not campaign.is_study):
        return
    which = "no run has reported one"
    if not history.trainings.have_no_curves:
        which = f"the last {history.trainings.runs_without_steps} runs have reported none"
    again = (
        "open the study with the changed budget, or with one more step"
        if campaign.is_study
        else "run it again"
    )
    raise UserError(
        f"budget.steps counts the steps of learning curves, but {which}. Report or print a metric at each "
        f"epoch, or give a budget of experiments or time in place of steps; then {again}. "
        "The results so far are kept."
    )
