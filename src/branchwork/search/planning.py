"""Building a campaign's strategy, checking its decisions, and turning each into a slot to fill."""

from pathlib import Path

from branchwork.config.base import Frozen
from branchwork.config.campaign import Plugin, Search
from branchwork.config.plugins import build, find_class
from branchwork.config.space import Params, Space, check_some_params, same
from branchwork.config.space_changes import trace_values
from branchwork.errors import BranchworkError, UserError
from branchwork.ledger.events import Phase, Proposed
from branchwork.ledger.experiments import Experiment
from branchwork.ledger.history import History
from branchwork.search.budget import has_room_to_repeat
from branchwork.search.confirming import due_confirming_run
from branchwork.search.repeats import awaits_new_scores, due_repeat, first_seed, next_id, repeat_of
from branchwork.search.schedulers import build_scheduler
from branchwork.search.step_budget import free_steps, require_steps, steps_to_repeat
from branchwork.search.strategy import Child, Merge, Repeat, Root, ScoresOf, SearchView, Strategy

STRATEGIES = {
    "adaptive": "branchwork.search.adaptive:Adaptive",
    "traces": "branchwork.search.traces:FixedTraces",
}


class Slot(Frozen):
    """The next experiment, all but the params that an agent is still to choose."""

    id: str
    trace: int
    parents: tuple[str, ...]
    seed: int
    phase: Phase
    fixed: Params
    """The params that it must have: the `per: trace` ones of its parent, and any that the strategy gave."""

    def filled(self, params: Params, *, source: str, token: str | None = None, code: str = "") -> Proposed:
        place = self.model_dump(exclude={"fixed"})
        return Proposed(**place, params=params | self.fixed, source=source, token=token, code=code)


def build_strategy(search: Search, folder: Path | None = None) -> Strategy:
    """The strategy that a campaign's `search` names. A user's module is looked for in `folder` first.

    Raises:
        UserError: It cannot be found or built.
    """
    place, spec = "search.strategy", Plugin(kind=search.strategy_kind, **search.strategy.options)
    given = {"scheduler": build_scheduler(search.scheduler, folder)} if spec.kind == "traces" else {}
    strategy: Strategy = build(
        find_class(spec.kind, STRATEGIES, folder, place), spec, place, ("decide",), **given
    )
    return strategy


def next_slot(
    history: History, strategy: Strategy, clock: float, scores_of: ScoresOf
) -> Slot | Proposed | None:
    """The place of the next experiment, or the whole entry of a repeat. None if nothing may start now.

    Raises:
        UserError: The strategy raised, or decided what cannot be done; or as `require_steps`.
    """
    if due := due_repeat(history) or due_confirming_run(history, clock):
        return due
    require_steps(history)
    if history.opened.starts_from_original and history.proposals and history.first in history.in_flight:
        return None
    if awaits_new_scores(history) or not has_room_to_repeat(history, history.campaign.budget, clock):
        return None
    view = SearchView(history, clock, scores_of)
    try:
        decision = strategy.decide(view)
    except BranchworkError:
        raise
    except Exception as error:
        raise _refusal(history, f"raised {type(error).__name__}: {error}") from error
    if isinstance(decision, Repeat):
        id = _scored(history, decision.experiment).id
        has_steps = free_steps(history, history.campaign.budget) >= steps_to_repeat(history, id)
        return repeat_of(history, id, "search") if has_steps else None
    if decision is not None and not isinstance(decision, Root | Child | Merge):
        raise _refusal(history, f"returned {decision!r:.60}, and not a Root, Child, Merge, Repeat or None")
    slot = slot_of(history, decision) if decision and view.has_room else None
    return None if slot and slot.parents and slot.trace in view.awaited_traces else slot


def slot_of(history: History, decision: Root | Child | Merge) -> Slot:
    """Raises a UserError for a decision that cannot be carried out."""
    id, space = next_id(history), history.campaign.space
    if isinstance(decision, Root):
        parents, trace = [], max(history.traces, default=-1) + 1 if decision.trace is None else decision.trace
        if type(trace) is not int or trace < 0:
            raise _refusal(history, f"named the trace {trace!r:.60}, which is not a whole number from 0")
        # Only a sibling of a root that is still in flight keeps its values. After a failure or a broken
        # constraint they are drawn anew, since they may have been the cause.
        known = history.traces.get(trace)
        kept = kept_values(space, known.latest) if known and known.in_flight == known.proposed else {}
    else:
        ids = [decision.parent] if isinstance(decision, Child) else [decision.better, decision.other]
        parents = [_scored(history, parent) for parent in dict.fromkeys(ids)]
        trace, kept = parents[0].proposal.trace, kept_values(space, parents[0].params)
        if not can_merge(space, parents[0], parents[-1]):
            raise _refusal(history, f"merged {' and '.join(ids)}, whose `per: trace` params differ")
    try:
        given = check_some_params(space, kept | decision.params) if decision.params else kept
    except UserError as error:
        raise _refusal(history, f"gave params that do not fit the space: {error}") from None
    if parents and (changed := [name for name in kept if not same(kept[name], given[name])]):
        raise _refusal(history, f"changed {changed[0]}, which is `per: trace`, in a child of {parents[0].id}")
    return Slot(
        id=id,
        trace=trace,
        parents=tuple(parent.id for parent in parents),
        seed=first_seed(history, id),
        phase=decision.phase,
        fixed=given,
    )


def can_merge(space: Space, one: Experiment, other: Experiment) -> bool:
    """Checkpoints that differ in a `per: trace` parameter, such as a width, cannot be combined."""
    return same(kept_values(space, one.params), kept_values(space, other.params))


def kept_values(space: Space, params: Params) -> Params:
    """The `per: trace` values among `params`. Empty if a change of the space has ruled them out."""
    return (params and trace_values(space, params)) or {}


def _scored(history: History, id: str) -> Experiment:
    experiment = history.experiments.get(id) if isinstance(id, str) else None
    if experiment is None or experiment.merit is None:
        raise _refusal(history, f"named {id!r:.60}, which is not the id of an experiment with a score")
    return experiment


def _refusal(history: History, fault: str) -> UserError:
    return UserError(f"the strategy {history.campaign.search.strategy_kind} {fault}")
