"""The default search: many roots, then fewer and fewer traces, until one is left.

It is successive halving (Karnin et al. 2013) in which the traces need not keep step. The constants were
chosen on `benchmarks/search/compare.py`.
"""

import math
from bisect import bisect_left
from itertools import pairwise, takewhile

from branchwork.config.campaign import Campaign
from branchwork.config.space_changes import trace_values
from branchwork.config.units import seconds
from branchwork.ledger.experiments import Experiment, Trace, by_merit
from branchwork.search.strategy import Child, Decision, Root, SearchView

ROOTS = 1.5
"""Times the square root of the budget."""
FIRST_SURVIVORS = 0.4
"""The share of the roots that get a child."""
HALVING_SHARE = 0.35
"""The share of the budget after the roots, over which the survivors are narrowed down to one."""
HORIZON = 0.5
"""A trace's last gain is expected to go on for this share of its depth."""
PATIENCE = 0.25
"""A trace goes on past its best for at most this share of the budget that is left."""
_ASSUMED_TOTAL = 24


class Adaptive:
    """The strategy `adaptive`."""

    def decide(self, view: SearchView) -> Decision:
        if not view.has_room:
            return None
        if not view.inherits:
            return _without_parents(view)
        total, done = _expected_total(view), view.usage.experiments
        roots, alive = _roots(view.campaign, total), _alive(view)
        running_roots = sum(not proposal.parents for proposal in view.in_flight)
        if done < roots or (done < 2 * roots and len(alive) + running_roots < roots / 2):
            return Root()
        is_timed = _time_is_the_limit(view)
        if not alive:
            return Root() if is_timed or view.campaign.search.parallel or not running_roots else None
        width = _survivors(roots, done, total)
        left = total - done
        if is_timed:
            survivors = [each for each in alive[:width] if width > 1 and not each.in_flight]
            trace = _next_in_turn(survivors) or _leader_or_runner_up(view, alive, left, is_timed=True)
        elif width > 1 or running_roots:
            # These survive whatever the running roots score, so they need not wait for them.
            trace = _next_in_turn(alive[: max(width - running_roots, 0)])
        else:
            trace = _leader_or_runner_up(view, alive, left, is_timed=False)
        return Child(_parent(view, trace, left).id) if trace else None


def narrowed_after(campaign: Campaign, total: int, width: float = math.inf) -> int:
    """After how many of `total` experiments the roots are done, and at most `width` traces take turns."""
    roots = _roots(campaign, total)
    later = range(roots, total)
    return roots + bisect_left(later, True, key=lambda done: _survivors(roots, done, total) <= width)


def _next_in_turn(survivors: list[Trace]) -> Trace | None:
    """The best idle one of those with the fewest proposals, so a quick trace cannot use up the budget."""
    fewest = min((trace.proposed for trace in survivors), default=0)
    return next((trace for trace in survivors if trace.proposed == fewest and not trace.in_flight), None)


def _leader_or_runner_up(
    view: SearchView, alive: list[Trace], left: float, *, is_timed: bool
) -> Trace | None:
    """The trace with the best forecast. Further slots go in turn to it and to the next best idle trace."""
    leader, *others = sorted(alive, key=lambda trace: _forecast(view, trace, left), reverse=True)
    if not leader.in_flight:
        return leader
    running = sum(trace.in_flight for trace in alive)
    if not is_timed and running + _recorded_since(view, leader) > _further_slots(view, leader):
        return None
    is_turn_of_others = running - leader.in_flight < running // 2
    return next((trace for trace in others if is_turn_of_others and not trace.in_flight), leader)


def _further_slots(view: SearchView, leader: Trace) -> int:
    """How many experiments may run beside the leader's child, where each uses up some of the budget.

    While a trace gains, they would cost it depth. After n experiments without a gain, the next n are likely
    to have the same parent even if they run one after another, so running them together costs little. By
    default that starts once the trace has gone back to its best, and with `search.parallel` at once.
    """
    assert leader.head is not None, "only a trace with a head is alive"
    has_gone_back = leader.recent[-1].depth - leader.head.depth != leader.since_head
    return leader.since_head if has_gone_back or view.campaign.search.parallel else 0


def _recorded_since(view: SearchView, leader: Trace) -> int:
    """The results of other traces since the leader's last. Their slots stay free until its next result."""
    newest_first = reversed(list(view.experiments.values()))
    return sum(1 for _ in takewhile(lambda each: each.proposal.trace != leader.id, newest_first))


def _without_parents(view: SearchView) -> Root | Child:
    """All share one trace, so that `accepted` marks a new best, unless some params are fixed along one.

    After a change, one child shows whether the workload now uses its parent.
    """
    is_being_tried = any(each.parents and not each.rerun_of for each in view.in_flight)
    if view.inheritance_is_unknown and view.best and not (is_being_tried or view.is_pruned(view.best)):
        return Child(view.best.id)
    if any(axis.per == "trace" for axis in view.campaign.space.values()):
        return Root()
    return Root(view.best.proposal.trace if view.best else 0)


def _expected_total(view: SearchView) -> float:
    """How many experiments the budget allows."""
    done, limits = view.usage.experiments, [*_allowed_by_counts(view), *_allowed_by_time(view)]
    return max(min(limits, default=max(_ASSUMED_TOTAL, 2 * done)), done + 1)


def _allowed_by_counts(view: SearchView) -> list[float]:
    """By `budget.experiments`, and by `budget.steps` at the mean steps of the experiments so far."""
    budget, steps = view.campaign.budget, view.usage.steps
    limits: list[float] = [budget.experiments] if budget.experiments else []
    return [*limits, len(view.experiments) * budget.steps / steps] if budget.steps and steps else limits


def _allowed_by_time(view: SearchView) -> list[float]:
    """By `budget.time`, at the pace so far. Empty if there is none, or no result yet."""
    time = view.campaign.budget.time
    return (
        [len(view.experiments) * seconds(time) / view.clock]
        if time and view.experiments and view.clock
        else []
    )


def _time_is_the_limit(view: SearchView) -> bool:
    """Whether `budget.time` will end the search, so that an experiment in a free slot costs nothing."""
    budget = view.campaign.budget
    if not (budget.experiments or budget.steps):
        return budget.time is not None
    return min(_allowed_by_time(view), default=math.inf) < min(_allowed_by_counts(view), default=math.inf)


def _roots(campaign: Campaign, total: float) -> int:
    """Roots with no params differ only in their seed, so a few are enough."""
    most = math.ceil(total / 2) if campaign.space else min(math.ceil(total / 2), 3)
    return max(min(round(ROOTS * math.sqrt(total)), most), len(campaign.start), 1)


def _survivors(roots: int, done: int, total: float) -> int:
    progress = (done - roots) / max(total - roots, 1) / HALVING_SHARE
    return max(round(math.pow(max(roots * FIRST_SURVIVORS, 1), 1 - progress)), 1)


def _alive(view: SearchView) -> list[Trace]:
    """The traces that can have a child, best first."""
    space = view.campaign.space
    usable = (
        trace
        for trace in view.traces.values()
        if trace.head
        and not view.is_pruned(trace.head)
        and (view.original is None or view.can_build_on(trace.head))
        and trace_values(space, trace.head.proposal.params) is not None
    )
    return sorted(usable, key=lambda trace: by_merit(trace.head), reverse=True)


def _forecast(view: SearchView, trace: Trace, left: float) -> float:
    """The merit that it may reach. So a trace that still rises takes over from one that has levelled off."""
    head = trace.head
    assert head is not None, "only a trace with a head is alive"
    if not head.proposal.parents:
        return by_merit(head)
    gain = max(by_merit(head) - by_merit(view.experiments[head.proposal.parents[0]]), 0)
    return by_merit(head) + gain * min(HORIZON * (head.depth + 1), left) / (1 + trace.since_head)


def _parent(view: SearchView, trace: Trace, left: float) -> Experiment:
    """The trace's best experiment, or for a while its newest, since one worse score is often only noise.

    It returns to the best after about as many experiments without a gain as it took to reach that one. This
    applies only to children that keep their parent's params, as those of the default agent do.
    """
    head, newest, campaign = trace.head, trace.recent[-1], view.campaign
    assert head is not None, "only a trace with a head is alive"
    is_allowed = view.can_win(newest) and view.can_build_on(newest)
    if campaign.agent.kind != "auto" or campaign.search.confidence or not is_allowed:
        return head
    has_child = any(newest.id in proposal.parents for proposal in view.in_flight)
    beyond = newest.depth - head.depth
    merits = [by_merit(each) for each in trace.recent]
    keeps_falling = beyond >= len(merits) - 1 > 2 and all(a > b for a, b in pairwise(merits))
    has_lost_all = head.depth > 0 and by_merit(newest) < trace.first_merit
    is_patient = 0 < beyond <= min(head.depth + 2, PATIENCE * left)
    is_there = not view.is_pruned(newest)
    return newest if is_patient and is_there and not (has_child or keeps_falling or has_lost_all) else head
