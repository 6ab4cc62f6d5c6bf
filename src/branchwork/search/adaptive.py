"""The default search: many roots, then fewer and fewer traces, until one is left.

It is successive halving (Karnin et al. 2013) in which the traces need not keep step. The constants were
chosen on `benchmarks/search/compare.py`.
"""

import math
from itertools import pairwise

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
        roots, alive = _roots(view, total), _alive(view)
        running_roots = sum(not proposal.parents for proposal in view.in_flight)
        if done < roots or (done < 2 * roots and len(alive) + running_roots < roots / 2):
            return Root()
        must_wait = view.campaign.search.parallel is None and view.campaign.budget.time is None
        if running_roots and must_wait:
            return None
        if not alive:
            return Root()
        progress = (done - roots) / max(total - roots, 1) / HALVING_SHARE
        width = max(round(max(roots * FIRST_SURVIVORS, 1) ** (1 - progress)), 1)
        if width > 1:
            trace = min(alive[:width], key=lambda trace: trace.proposed)
        else:
            trace = max(alive, key=lambda trace: _forecast(view, trace, total - done))
        if trace.in_flight and must_wait:
            return None
        return Child(_parent(view, trace, total - done).id)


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
    """How many experiments the budget allows. A time is turned into that at the pace so far."""
    budget, done = view.campaign.budget, view.usage.experiments
    limits: list[float] = [budget.experiments] if budget.experiments else []
    if budget.time and view.experiments and view.clock:
        limits.append(len(view.experiments) * seconds(budget.time) / view.clock)
    return max(min(limits, default=max(_ASSUMED_TOTAL, 2 * done)), done + 1)


def _roots(view: SearchView, total: float) -> int:
    """Roots with no params differ only in their seed, so a few are enough."""
    most = math.ceil(total / 2) if view.campaign.space else min(math.ceil(total / 2), 3)
    return max(min(round(ROOTS * math.sqrt(total)), most), len(view.campaign.start), 1)


def _alive(view: SearchView) -> list[Trace]:
    """The traces that can have a child, best first."""
    space = view.campaign.space
    usable = (
        trace
        for trace in view.traces.values()
        if trace.head
        and not view.is_pruned(trace.head)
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
    if campaign.agent.kind != "auto" or campaign.search.confidence or not view.can_win(newest):
        return head
    has_child = any(newest.id in proposal.parents for proposal in view.in_flight)
    beyond = newest.depth - head.depth
    merits = [by_merit(each) for each in trace.recent]
    keeps_falling = beyond >= len(merits) - 1 > 2 and all(a > b for a, b in pairwise(merits))
    has_lost_all = head.depth > 0 and by_merit(newest) < trace.first_merit
    is_patient = 0 < beyond <= min(head.depth + 2, PATIENCE * left)
    is_there = not view.is_pruned(newest)
    return newest if is_patient and is_there and not (has_child or keeps_falling or has_lost_all) else head
