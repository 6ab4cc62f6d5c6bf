"""A person's proposal: checked against the campaign's ledger, and left in its inbox."""

from collections.abc import Mapping

from branchwork.agents.allowed import Allowed
from branchwork.config.space import Params, check_some_params, is_active, per_trace
from branchwork.config.units import seconds
from branchwork.errors import UserError
from branchwork.ledger.history import History
from branchwork.search.budget import has_steps
from branchwork.store import Store
from branchwork.study.advice.given import traces_for, values_of
from branchwork.study.advice.inbox import Advice, Inbox
from branchwork.study.advice.observations import repeated, token_for


def suggest(store: Store, history: History, values: Mapping[str, object], source: str) -> Advice:
    """Post a person's proposal.

    Args:
        store: The campaign's store.
        history: Its ledger.
        values: The params. Those that are `per: trace` or have a default may be left out.
        source: Who proposes it, for the ledger.

    Raises:
        UserError: The values are not in the space, are ruled out by `where`, suit no trace, or have been run
            or suggested before.
    """
    space = history.campaign.space
    params = check_some_params(space, values)
    for name, axis in space.items():
        if (
            name not in params
            and axis.per != "trace"
            and not axis.has_default
            and is_active(space, name, params)
        ):
            raise UserError(f"{name}: no value was given")
    Allowed(space, history.campaign.conditions).require(params)
    _check_against_ledger(params, history)
    advice = Advice(params=params, source=source, token=token_for("person", history, params))
    if advice.token in history.answered:
        raise UserError("these values were suggested before, and have been taken up")
    if not Inbox(store, history.campaign.name).post(advice):
        raise UserError("these values are already in the inbox")
    return advice


def when_it_runs(store: Store, history: History) -> str:
    """A sentence on when the newest entry of the inbox will run, and what that needs."""
    name, budget = history.campaign.name, history.campaign.budget
    if history.campaign.is_study:
        return f"It is given to the next who asks {name} for a trial."
    if history.closed and history.closed.state == "failed" and history.best is None:
        return f"It runs when you run {name} again, which then starts over."
    waiting = sum(advice.token not in history.answered for advice in Inbox(store, name).entries())
    needs = []
    if budget.experiments is not None and (total := history.usage.experiments + waiting) > budget.experiments:
        needs.append(f"--experiments {total} or more")
    if budget.steps is not None and not history.unfinished and not has_steps(history, budget):
        needs.append("a larger --steps")
    if budget.time is not None and history.clock >= seconds(budget.time):
        needs.append(f"a budget.time above {history.clock:.0f}s")
    if needs:
        return f"{name} has spent its budget: it runs once you run {name} again with {' and '.join(needs)}."
    if history.closed:
        return f"It runs when you run {name} again."
    in_time = ", if its time lasts" if budget.time else ", if its steps last" if budget.steps else ""
    return f"It runs in the next free slot of {name}{in_time}."


def _check_against_ledger(params: Params, history: History) -> None:
    """Refuse now what the campaign would drop, or would need another trace for."""
    campaign = history.campaign
    if not history.inherits and (earlier := repeated(history, params, ())):
        raise UserError(f"{earlier} already has these values")
    usable = traces_for(history, {})
    is_full = campaign.search.strategy_kind == "traces" and len(usable) >= campaign.search.fixed_traces
    if is_full and not traces_for(history, params):
        names, known = per_trace(campaign.space, params), [values_of(history, trace) for trace in usable]
        raise UserError(f"{', '.join(names)}: fixed along each trace, so leave it out or choose from {known}")
