"""Where the next experiment goes: the budget, the roots, the scheduler's pick and the merge phase."""

from collections.abc import Callable
from functools import partial
from itertools import islice
from math import floor
from typing import TypeVar

from branchwork.config.base import Frozen
from branchwork.config.campaign import Budget
from branchwork.config.space import Params, same
from branchwork.config.space_changes import trace_values
from branchwork.config.units import seconds
from branchwork.errors import StoreError, UserError
from branchwork.runtime.seeds import derive_seed
from branchwork.search import adaptive
from branchwork.search.events import Phase, Proposed
from branchwork.search.gate import ScoresOf
from branchwork.search.history import Experiment, History, Trace, by_merit
from branchwork.search.schedulers import Candidate, ParentScheduler, RoundRobin, Scheduler, Standing

T = TypeVar("T")

GIVE_UP_AFTER = 5
"""If this many first experiments all fail, the campaign stops."""
MOST_FAILURES_IN_A_ROW = 20
"""The same after a success. It leaves time for three traces to fail five times each and start again."""


class Slot(Frozen):
    """The next experiment, all but the params that an agent is still to choose."""

    id: str
    trace: int
    parents: tuple[str, ...]
    seed: int
    phase: Phase
    fixed: Params
    """The `per: trace` params that it must keep; empty at a root, which draws them."""

    def filled(self, params: Params, *, source: str, token: str | None = None, code: str = "") -> Proposed:
        place = self.model_dump(exclude={"fixed"})
        return Proposed(**place, params=params | self.fixed, source=source, token=token, code=code)


def next_id(history: History) -> str:
    return f"e{history.numbered + 1:04}"


def has_room(history: History, budget: Budget, clock: float) -> bool:
    """Whether `budget` lets another experiment start."""
    if budget.experiments is not None and len(history.proposals) >= budget.experiments:
        return False
    return (budget.time is None or clock < seconds(budget.time)) and not is_spent(history, budget)


def is_spent(history: History, budget: Budget) -> bool:
    """Whether the limit of tokens or cost is reached, if those in flight spend as much as the average."""
    if (last := history.exhausted) and (last.tokens, last.cost) == (budget.tokens, budget.cost):
        return True
    scale = len(history.proposals) / len(history.experiments) if history.experiments else 1
    limits = ((history.spent_tokens, budget.tokens), (history.spent_cost, budget.cost))
    return any(limit is not None and spent * scale >= limit for spent, limit in limits)


def is_hopeless(history: History) -> bool:
    """Whether the first experiments have all failed, or a long run of later ones."""
    if history.failures_in_a_row >= MOST_FAILURES_IN_A_ROW:
        return True
    first = [history.experiments.get(id) for id in islice(history.proposals, GIVE_UP_AFTER)]
    all_failed = len(first) == GIVE_UP_AFTER and all(
        each and each.result.status == "failed" for each in first
    )
    return all_failed and not history.has_scores


def next_slot(
    history: History, scheduler: Scheduler | ParentScheduler, clock: float, scores_of: ScoresOf
) -> Slot | None:
    """None if nothing may start until more is recorded, or ever, if nothing is in flight."""
    if not has_room(history, history.campaign.budget, clock) or is_hopeless(history):
        return None
    if history.campaign.search.is_adaptive:
        place = adaptive.next_place(history, clock)
        return _slot(history, *place, "grow") if place else None
    if len(history.traces) < history.campaign.search.fixed_traces:
        return _slot(history, len(history.traces), (), "grow")
    phase: Phase = "merge" if _in_merge_share(history, clock) else "grow"
    if phase == "merge":
        if any(history.proposals[id].phase == "grow" for id in history.in_flight):
            return None
        if pair := _merge_pair(history):
            return _slot(history, pair[0].proposal.trace, pair, phase)
    if not isinstance(scheduler, ParentScheduler):
        trace = _pick(history, scheduler)
    elif history.best:
        parents = _choose_parents(history, scheduler, scores_of)
        return _slot(history, parents[0].proposal.trace, parents, phase)
    else:
        trace = _pick(history, RoundRobin())
    return _slot(history, trace.id, (trace.head,) if trace.head else (), phase)


def _in_merge_share(history: History, clock: float) -> bool:
    budget, share = history.campaign.budget, history.campaign.search.merge_share * history.passes_parents
    proposed_before, clock_before = history.round_start
    if budget.experiments is not None:
        merges = floor((budget.experiments - proposed_before) * share + 0.5)
        if budget.experiments - len(history.proposals) <= merges:
            return True
    spent, limits = (history.spent_tokens, history.spent_cost), (budget.tokens, budget.cost)
    for now, before, limit in zip(spent, history.spent_before_round, limits, strict=True):
        if limit is not None and limit - now <= (limit - before) * share:
            return True
    if budget.time is None:
        return False
    return seconds(budget.time) - clock <= (seconds(budget.time) - clock_before) * share


def _merge_pair(history: History) -> tuple[Experiment, Experiment] | None:
    """The overall best, and the best of each other compatible trace in turn, in order of score."""
    if (best := history.best) is None:
        return None
    others = [
        trace.best
        for trace in history.traces.values()
        if trace.best and trace.id != best.proposal.trace and _compatible(history, best, trace.best)
    ]
    others.sort(key=by_merit, reverse=True)
    return (best, others[history.merges % len(others)]) if others else None


def _compatible(history: History, one: Experiment, other: Experiment) -> bool:
    """Checkpoints that differ in a `per: trace` parameter, such as a width, cannot be combined."""
    return same(_per_trace(history, one.proposal.params), _per_trace(history, other.proposal.params))


def _per_trace(history: History, params: Params) -> Params:
    """Empty if a change of the space has ruled them out. The advisor then builds on another trace."""
    return (params and trace_values(history.campaign.space, params)) or {}


def _growing(history: History) -> list[Trace]:
    """At most `search.traces`: the best, and last those whose `per: trace` values have left the space."""

    def standing(trace: Trace) -> tuple[bool, float]:
        return trace_values(history.campaign.space, trace.latest) is not None, by_merit(trace.best)

    ranked = sorted(history.traces.values(), key=standing, reverse=True)
    return sorted(ranked[: history.campaign.search.fixed_traces], key=lambda trace: trace.id)


def _pick(history: History, scheduler: Scheduler) -> Trace:
    standings = [
        Standing(trace=t.id, proposed=t.proposed, in_flight=t.in_flight, merit=t.head and t.head.merit)
        for t in _growing(history)
    ]
    picked = _asking(history, partial(scheduler.pick, standings))
    if picked not in [standing.trace for standing in standings]:
        raise _bad_answer(history, f"picked {picked!r:.60}, which is not a trace")
    return history.traces[picked]


def _choose_parents(
    history: History, scheduler: ParentScheduler, scores_of: ScoresOf
) -> tuple[Experiment, ...]:
    def item_merits(id: str) -> list[float]:
        return [history.merit(score) for score in scores_of(id)]

    candidates = [
        Candidate(
            each.id,
            each.proposal.trace,
            each.proposal.parents,
            each.proposal.params,
            accepted=each.result.status == "accepted",
            merit=by_merit(each),
            item_merits=partial(item_merits, each.id),
        )
        for each in history.experiments.values()
        if history.can_win(each)
    ]
    ids = _asking(history, lambda seed: list(scheduler.choose_parents(candidates, seed)))
    if len(ids) not in (1, 2) or any(id not in [each.id for each in candidates] for id in ids):
        raise _bad_answer(history, f"chose {ids!r:.60}, which is not a list of one or two candidates' ids")
    parents = tuple(history.experiments[id] for id in dict.fromkeys(ids))
    return parents if _compatible(history, parents[0], parents[-1]) else parents[:1]


def _asking(history: History, ask: Callable[[int], T]) -> T:
    """Call a scheduler with this decision's seed."""
    try:
        return ask(derive_seed(history.campaign.seed, "scheduler", next_id(history)))
    except StoreError:
        raise
    except Exception as error:
        raise _bad_answer(history, f"raised {type(error).__name__}: {error}") from error


def _bad_answer(history: History, fault: str) -> UserError:
    return UserError(f"the scheduler {history.campaign.search.scheduler.kind} {fault}")


def _slot(history: History, trace: int, parents: tuple[Experiment, ...], phase: Phase) -> Slot:
    id, campaign = next_id(history), history.campaign
    if parents:
        source = parents[0].proposal.params
    elif trace in history.traces and history.traces[trace].in_flight == history.traces[trace].proposed:
        source = history.traces[trace].latest  # a sibling of a root that is still in flight
    else:
        source = {}  # a first root, or one after a failure or a broken constraint that these params may cause
    return Slot(
        id=id,
        trace=trace,
        parents=tuple(parent.id for parent in parents),
        seed=derive_seed(campaign.seed, "train", id),
        phase=phase,
        fixed=_per_trace(history, source),
    )
