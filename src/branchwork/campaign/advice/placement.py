"""Where a point runs when the slot that the search has planned cannot take it.

A child keeps its parent's `per: trace` values, so a point with other values goes to the trace that has them,
or starts a new one. It keeps the planned slot's id and seed.
"""

from branchwork.config.space import Params, Space, active, per_trace, same
from branchwork.config.space_changes import fits, trace_values
from branchwork.search.history import History, Trace, by_merit
from branchwork.search.planning import Slot


def in_current_terms(history: History, slot: Slot) -> Slot:
    """`slot`, without what a change of the space has ruled out, and with the defaults that it has added."""
    space, parents = history.campaign.space, [history.proposals[id].params for id in slot.parents]
    sources = [trace_values(space, params) for params in parents or [slot.fixed] if params]
    if parents and None in sources:
        return _away_from_ruled_out_traces(history, slot)
    kept = {
        name: space[name].check(value) for name, value in slot.fixed.items() if fits(space, {name: value})
    }
    inherited = sources[0] if sources else None
    return slot.replace(fixed=active(space, kept | (inherited or {})))


def suits(space: Space, slot: Slot, params: Params) -> bool:
    """Whether `params` agree with the slot's `per: trace` values."""
    return _agree(per_trace(space, slot.fixed), params)


def slot_for(history: History, slot: Slot, params: Params) -> Slot:
    """`slot` if it suits `params`; or else one on the best trace that does, or on a new trace."""
    space = history.campaign.space
    if suits(space, slot, params):
        return slot if _agree(slot.fixed, params) else slot.replace(fixed=per_trace(space, slot.fixed))
    if matching := traces_for(history, params):
        return _on(history, slot, max(matching, key=lambda trace: by_merit(trace.head)))
    return _on_a_new_trace(history, slot)


def root_for(history: History, slot: Slot, params: Params) -> Slot:
    """As `slot_for`, but with no parent."""
    return slot_for(history, slot, params).replace(parents=(), fixed={})


def traces_for(history: History, params: Params) -> list[Trace]:
    """The traces whose `per: trace` values are still in the space, and agree with `params`."""
    values = ((trace, values_of(history, trace)) for trace in history.traces.values())
    return [trace for trace, kept in values if kept is not None and _agree(kept, params)]


def values_of(history: History, trace: Trace) -> Params | None:
    """The `per: trace` values of its next child; None if the space no longer holds them."""
    return trace_values(history.campaign.space, trace.head.proposal.params if trace.head else trace.latest)


def _agree(fixed: Params, params: Params) -> bool:
    return all(same(value, params[name]) for name, value in fixed.items() if name in params)


def _away_from_ruled_out_traces(history: History, slot: Slot) -> Slot:
    """A new trace takes the place of each that the space has ruled out."""
    others = traces_for(history, {})
    if len(others) < min(history.campaign.search.fixed_traces, len(history.traces)):
        return _on_a_new_trace(history, slot)
    return _on(history, slot, min(others, key=lambda trace: trace.proposed))


def _on(history: History, slot: Slot, trace: Trace) -> Slot:
    parents = (trace.head.id,) if trace.head else ()
    return slot.replace(trace=trace.id, parents=parents, fixed=values_of(history, trace))


def _on_a_new_trace(history: History, slot: Slot) -> Slot:
    return slot.replace(trace=max(history.traces, default=-1) + 1, parents=(), fixed={})
