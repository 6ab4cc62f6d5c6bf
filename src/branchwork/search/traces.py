"""The strategy `traces`: a fixed number of traces, a scheduler that picks one, and merges at the end."""

from collections.abc import Callable
from functools import partial
from math import floor
from typing import TypeVar

from branchwork.config.space_changes import trace_values
from branchwork.config.units import seconds
from branchwork.errors import StoreError, UserError
from branchwork.ledger.events import Phase
from branchwork.ledger.experiments import RESTART_AFTER, Experiment, Trace, by_merit
from branchwork.search.planning import can_merge
from branchwork.search.schedulers import Candidate, ParentScheduler, RoundRobin, Scheduler, Standing
from branchwork.search.strategy import Child, Decision, Merge, Root, SearchView

TRIES_TO_BEAT_THE_ORIGINAL = 2
"""A trace that has not done so by then gets no more experiments, if another trace has."""
T = TypeVar("T")


class FixedTraces:
    """Reads `traces` and `merge` from the campaign's `search`."""

    def __init__(self, scheduler: Scheduler | ParentScheduler) -> None:
        self._scheduler = scheduler

    def decide(self, view: SearchView) -> Decision:
        if not view.has_room:
            return None
        if len(view.traces) < view.campaign.search.fixed_traces:
            return Root(len(view.traces))
        phase: Phase = "merge" if _in_merge_share(view) else "grow"
        if phase == "merge":
            if any(proposal.phase == "grow" for proposal in view.in_flight) or view.awaited_traces:
                return None
            if view.in_flight and _goes_one_by_one(view):
                return None
            if merge := _next_merge(view):
                return merge
        if not isinstance(self._scheduler, ParentScheduler):
            trace = _pick(view, self._scheduler)
        elif view.best:
            return _choose_parents(view, self._scheduler, phase)
        else:
            trace = _pick(view, RoundRobin())
        if trace is None:
            return None
        head = _head(view, trace)
        return Child(head.id, phase=phase) if head else Root(trace.id, phase=phase)


def _head(view: SearchView, trace: Trace) -> Experiment | None:
    """None also if it is worse than the original, as one may be after a change or further runs."""
    is_worse = trace.head and view.original and not view.can_build_on(trace.head)
    return None if is_worse else trace.head


def _improves(view: SearchView, experiment: Experiment | None) -> bool:
    """Whether a trace's head or best is more than the original. Any is, where there is no original."""
    if experiment is None or view.original is None:
        return experiment is not None
    return experiment.id != view.original.id and view.can_build_on(experiment)


def _goes_one_by_one(view: SearchView) -> bool:
    """Whether a trace's first idea, and each merge, is judged before the next one is proposed."""
    campaign = view.campaign
    return view.confirms_gains and not campaign.search.parallel and campaign.budget.experiments is not None


def _in_merge_share(view: SearchView) -> bool:
    """Whether the last share of this round's budget has begun, by any of its limits."""
    budget, share = view.campaign.budget, view.campaign.search.merge_share * view.passes_parents
    used, before = view.usage, view.usage.before_round
    if budget.experiments is not None:
        merges = floor((budget.experiments - before.experiments) * share + 0.5)
        if budget.experiments - used.experiments <= merges:
            return True
    if share and budget.time and not view.has_time_after((seconds(budget.time) - before.seconds) * share):
        return True
    amounts = (
        (budget.steps, used.steps + (len(view.in_flight) + 0.5) * (view.training_length or 0), before.steps),
        (view.spendable.get("tokens"), used.tokens, before.tokens),
        (view.spendable.get("cost"), used.cost, before.cost),
    )
    return any(limit is not None and limit - now <= (limit - start) * share for limit, now, start in amounts)


def _next_merge(view: SearchView) -> Merge | None:
    """The overall best, and the best of each other compatible trace in turn, in order of score.

    All start from the original, so that is a partner only if there is no other, and only once.
    """
    if (best := view.best) is None:
        return None
    others = [
        trace.best
        for trace in view.traces.values()
        if trace.best
        and trace.id != best.proposal.trace
        and (view.original is None or view.can_build_on(trace.best))
        if can_merge(view.campaign.space, best, trace.best)
    ]
    improved = [each for each in others if _improves(view, each)]
    others = improved if improved or view.usage.merges_in_round else others
    others.sort(key=by_merit, reverse=True)
    return (
        Merge(best.id, others[view.usage.merges_in_round % len(others)].id, phase="merge") if others else None
    )


def _growing(view: SearchView) -> list[Trace]:
    """At most `search.traces`: the best, and last those whose `per: trace` values have left the space."""

    def standing(trace: Trace) -> tuple[bool, float]:
        return trace_values(view.campaign.space, trace.latest) is not None, by_merit(trace.best)

    ranked = sorted(view.traces.values(), key=standing, reverse=True)
    return sorted(ranked[: view.campaign.search.fixed_traces], key=lambda trace: trace.id)


def _is_left_behind(view: SearchView, trace: Trace) -> bool:
    """Whether it would edit the original yet again, after it has had its tries."""
    if view.original is None or _improves(view, trace.head) or trace.id in view.awaited_traces:
        return False
    has_restarted = _improves(view, trace.best)
    return trace.since_head + trace.in_flight >= TRIES_TO_BEAT_THE_ORIGINAL + RESTART_AFTER * has_restarted


def _must_wait(view: SearchView, trace: Trace) -> bool:
    has_first_idea_in_flight = trace.in_flight and not _improves(view, trace.head)
    return trace.id in view.awaited_traces or bool(has_first_idea_in_flight and _goes_one_by_one(view))


def _pick(view: SearchView, scheduler: Scheduler) -> Trace | None:
    """If the scheduler's choice must wait, a trace that has had no more experiments may go in its place."""
    traces = _growing(view)
    if view.inherits and any(_improves(view, trace.head) for trace in traces):
        traces = [trace for trace in traces if not _is_left_behind(view, trace)]
    if not _must_wait(view, picked := _pick_among(view, scheduler, traces)):
        return picked
    free = [trace for trace in traces if trace.proposed <= picked.proposed and not _must_wait(view, trace)]
    return _pick_among(view, scheduler, free) if free else None


def _pick_among(view: SearchView, scheduler: Scheduler, traces: list[Trace]) -> Trace:
    standings = [
        Standing(trace=t.id, proposed=t.proposed, in_flight=t.in_flight, merit=t.head and t.head.merit)
        for t in traces
    ]
    picked = _ask_scheduler(view, partial(scheduler.pick, standings))
    if picked not in [standing.trace for standing in standings]:
        raise _bad_answer(view, f"picked {picked!r:.60}, which is not a trace")
    return view.traces[picked]


def _choose_parents(view: SearchView, scheduler: ParentScheduler, phase: Phase) -> Child | Merge:
    candidates = [
        Candidate(
            each.id,
            each.proposal.trace,
            each.proposal.parents,
            each.params,
            accepted=each.result.status == "accepted",
            merit=by_merit(each),
            item_merits=partial(view.item_merits, each.id),
        )
        for each in view.experiments.values()
        if view.can_build_on(each)
    ]
    ids = _ask_scheduler(view, lambda seed: list(scheduler.choose_parents(candidates, seed)))
    if len(ids) not in (1, 2) or any(id not in [each.id for each in candidates] for id in ids):
        raise _bad_answer(view, f"chose {ids!r:.60}, which is not a list of one or two candidates' ids")
    better, other = view.experiments[ids[0]], view.experiments[ids[-1]]
    if better is not other and can_merge(view.campaign.space, better, other):
        return Merge(better.id, other.id, phase=phase)
    return Child(better.id, phase=phase)


def _ask_scheduler(view: SearchView, ask: Callable[[int], T]) -> T:
    """Call it with this decision's seed, and name it in any error."""
    try:
        return ask(view.seed)
    except StoreError:
        raise
    except Exception as error:
        raise _bad_answer(view, f"raised {type(error).__name__}: {error}") from error


def _bad_answer(view: SearchView, fault: str) -> UserError:
    return UserError(f"the scheduler {view.campaign.search.scheduler.kind} {fault}")
