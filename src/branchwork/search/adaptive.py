"""The default search: many roots, then fewer and fewer traces, until one is left.

It is successive halving (Karnin et al. 2013) in which the traces need not keep step. The constants were
chosen on `benchmarks/search/compare.py`.
"""

import math
from itertools import pairwise
from typing import NamedTuple

from branchwork.config.space_changes import trace_values
from branchwork.config.units import seconds
from branchwork.search.history import Experiment, History, Trace, by_merit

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


class Place(NamedTuple):
    trace: int
    parents: tuple[Experiment, ...] = ()


def next_place(history: History, clock: float) -> Place | None:
    """Where the next experiment goes; None to wait for one that is in flight."""
    if not history.inherits:
        return _without_parents(history)
    total, done = _expected_total(history, clock), len(history.proposals)
    roots, alive = _roots(history, total), _alive(history)
    running_roots = sum(not history.proposals[id].parents for id in history.in_flight)
    if done < roots or (done < 2 * roots and len(alive) + running_roots < roots / 2):
        return _new_trace(history)
    must_wait = history.campaign.search.parallel is None and history.campaign.budget.time is None
    if running_roots and must_wait:
        return None
    if not alive:
        return _new_trace(history)
    progress = (done - roots) / max(total - roots, 1) / HALVING_SHARE
    width = max(round(max(roots * FIRST_SURVIVORS, 1) ** (1 - progress)), 1)
    if width > 1:
        trace = min(alive[:width], key=lambda trace: trace.proposed)
    else:
        trace = max(alive, key=lambda trace: _forecast(history, trace, total - done))
    if trace.in_flight and must_wait:
        return None
    return Place(trace.id, (_parent(history, trace, total - done),))


def _without_parents(history: History) -> Place:
    """All share one trace, so that `accepted` marks a new best, unless some params are fixed along one."""
    if any(axis.per == "trace" for axis in history.campaign.space.values()):
        return _new_trace(history)
    return Place(history.best.proposal.trace if history.best else 0)


def _new_trace(history: History) -> Place:
    return Place(max(history.traces, default=-1) + 1)


def _expected_total(history: History, clock: float) -> float:
    """How many experiments the budget allows. A time is turned into that at the pace so far."""
    budget, done = history.campaign.budget, len(history.proposals)
    limits: list[float] = [budget.experiments] if budget.experiments else []
    if budget.time and history.experiments and clock:
        limits.append(len(history.experiments) * seconds(budget.time) / clock)
    return max(min(limits, default=max(_ASSUMED_TOTAL, 2 * done)), done + 1)


def _roots(history: History, total: float) -> int:
    """Roots with no params differ only in their seed, so a few are enough."""
    most = math.ceil(total / 2) if history.campaign.space else min(math.ceil(total / 2), 3)
    return max(min(round(ROOTS * math.sqrt(total)), most), len(history.campaign.start), 1)


def _alive(history: History) -> list[Trace]:
    """The traces that can have a child, best first."""
    space = history.campaign.space
    usable = (
        trace
        for trace in history.traces.values()
        if trace.head
        and trace.head.id not in history.freed
        and trace_values(space, trace.head.proposal.params) is not None
    )
    return sorted(usable, key=lambda trace: by_merit(trace.head), reverse=True)


def _forecast(history: History, trace: Trace, left: float) -> float:
    """The merit that it may reach. So a trace that still rises takes over from one that has levelled off."""
    head = trace.head
    assert head is not None, "only a trace with a head is alive"
    if not head.proposal.parents:
        return by_merit(head)
    gain = max(by_merit(head) - by_merit(history.experiments[head.proposal.parents[0]]), 0)
    return by_merit(head) + gain * min(HORIZON * (head.depth + 1), left) / (1 + trace.since_head)


def _parent(history: History, trace: Trace, left: float) -> Experiment:
    """The trace's best, or for a while its newest: one worse score is more often noise than the end of gains.

    That is for children that keep their parent's params, as those of the default agent do.
    """
    head, newest, campaign = trace.head, trace.recent[-1], history.campaign
    assert head is not None, "only a trace with a head is alive"
    if campaign.agent.kind != "auto" or campaign.search.confidence or not history.can_win(newest):
        return head
    has_child = any(newest.id in history.proposals[id].parents for id in history.in_flight)
    beyond = newest.depth - head.depth
    merits = [by_merit(each) for each in trace.recent]
    keeps_falling = beyond >= len(merits) - 1 > 2 and all(a > b for a, b in pairwise(merits))
    has_lost_all = head.depth > 0 and by_merit(newest) < trace.first_merit
    is_patient = 0 < beyond <= min(head.depth + 2, PATIENCE * left)
    is_there = newest.id not in history.freed
    return newest if is_patient and is_there and not (has_child or keeps_falling or has_lost_all) else head
