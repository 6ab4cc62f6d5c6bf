"""Keeping to `budget.steps` while experiments run, for when they turn out longer than expected."""

from collections.abc import Callable

from branchwork.ledger.events import Stopped
from branchwork.ledger.history import History
from branchwork.search.step_budget import free_steps, steps_to_set_aside
from branchwork.search.step_counts import count_steps
from branchwork.store.progress import Curves


def stop_at_limit(history: History, id: str, curves_of: Callable[[str], Curves]) -> Stopped | None:
    """The entry that stops the experiment `id` because `budget.steps` is spent, or None if it may go on.

    While none can win, the furthest goes on, so that the campaign has a result. So does one that has just
    reached the step at which others have ended. Without a rule for stopping, all go on.

    Args:
        history: Of any campaign.
        id: A run in flight.
        curves_of: Gives what a run in flight has reported so far.
    """
    budget, lengths = history.campaign.budget, history.trainings.lengths
    if not (budget.steps and history.campaign.stopping) or id not in history.in_flight or id in history.stops:
        return None
    own = count_steps(history, id, curves := curves_of(id))
    reached, usual = own.steps + history.steps_before(id), steps_to_set_aside(history)
    if reached == max(lengths, default=None) or reached < usual <= free_steps(history, budget):
        return None
    spent = {
        run: own.steps if run == id else count_steps(history, run, curves_of(run)).steps
        for run in history.unfinished
    }
    excess = history.usage.steps + sum(spent.values()) - budget.steps
    if excess < 0 or (excess == 0 and reached in lengths):
        return None
    if history.best is None:
        running = (run for run in history.in_flight if run not in history.stops)
        if excess == 0 or id == max(running, key=lambda run: spent[run] + history.steps_before(run)):
            return None
    value = next(reversed(curves[own.curves[0]].values())) if own.curves else None
    return Stopped(id=id, step=own.last_step or 0, value=value, at_limit=True)
