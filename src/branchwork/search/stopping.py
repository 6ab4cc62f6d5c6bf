"""Whether to stop an experiment early: pure functions of its learning curve and those of earlier ones.

The steps at which a curve is judged follow from the curves alone. So a decision names the same step however
late it is taken, as after a restart.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping
from itertools import accumulate, islice, takewhile
from statistics import median

from branchwork.config.campaign import SIGN, Stop
from branchwork.ledger.events import Stopped
from branchwork.ledger.history import History

Curve = Mapping[float, float | None]
"""One metric by step, in rising order of step. None stands for NaN or an infinity."""

MOST_PEERS = 200
"""The newest earlier experiments that a curve is compared with, so that a decision's cost stops growing."""
EARLIEST_SHARE = 0.05
"""Without `grace`, no step within this share of the longest curve is judged."""
MEDIAN_SPACING = 1.1
"""The median rule judges a step if it is this many times the last one that it judged."""


class _Merits:
    """A curve, signed so that higher is better."""

    def __init__(self, curve: Curve, sign: float, until: float = math.inf) -> None:
        self.steps = [step for step in curve if step <= until]
        self.values = [-math.inf if (value := curve[step]) is None else sign * value for step in self.steps]

    def at(self, step: float) -> float | None:
        """The first value at or after `step`; None if the curve has not come that far."""
        index = bisect_left(self.steps, step)
        return self.values[index] if index < len(self.values) else None


def stop_decision(history: History, id: str, curve_of: Callable[[str], Curve]) -> Stopped | None:
    """The entry that stops the running experiment `id`, or None if it may go on.

    Args:
        history: Of a campaign with `search.stop`.
        id: An experiment in flight.
        curve_of: Gives the stored curve of `search.stop.metric` for an experiment's id.
    """
    rule = history.campaign.search.stop
    assert rule is not None, "only a campaign with search.stop is reviewed"
    sign = SIGN[rule.goal or history.campaign.goal]
    ours = _Merits(curve := curve_of(id), sign)
    if not curve:
        return None
    peers = {
        peer: _Merits(curve_of(peer), sign, history.stops[peer].step if peer in history.stops else math.inf)
        for peer in islice(_peers(history, id), MOST_PEERS)
    }
    ended = [history.experiments[peer] for peer in peers if _ran_to_its_end(history, peer)]
    finished = [peers[each.id] for each in ended]
    longest = max((each.steps[-1] for each in peers.values() if each.steps), default=0)
    last = max((each.steps[-1] for each in finished if each.steps), default=math.inf)
    length_was_known = any(each.ended <= history.in_flight[id] for each in ended)
    best_so_far = list(accumulate(ours.values, max))
    for rung in _rungs(rule, ours.steps, longest, length_was_known):
        index = bisect_left(ours.steps, rung)
        if (step := ours.steps[index]) >= last:  # it is about to end anyway
            return None
        if rule.kind == "asha":
            merit, bar = ours.values[index], _asha_bar(rule, _values_at(list(peers.values()), rung))
        else:
            merit = best_so_far[index] if curve[step] is not None else -math.inf
            bar = _median_bar(rule, _values_at(finished, rung))
        if merit < bar:
            return Stopped(id=id, step=step, value=curve[step], bar=sign * bar)
    return None


def _peers(history: History, id: str) -> Iterator[str]:
    """Earlier experiments with as much training behind them, newest first, but for those that cannot win."""
    depth = history.depth_of(history.proposals[id])
    earlier = list(takewhile(lambda other: other != id, history.proposals))
    for other in reversed(earlier):
        recorded = history.experiments.get(other)
        counts = recorded is None or other in history.stops or history.can_win(recorded)
        if counts and (not history.inherits or history.depth_of(history.proposals[other]) == depth):
            yield other


def _ran_to_its_end(history: History, id: str) -> bool:
    return id in history.experiments and id not in history.stops


def _rungs(rule: Stop, steps: list[float], longest: float, length_was_known: bool) -> Iterator[float]:
    """The steps at which to judge, up to the newest one.

    If no curve had ended when this one began, its first step may be too early, and is passed over.
    """
    rung = first = rule.grace or next((step for step in steps if step > 0), math.inf)
    while rung <= steps[-1]:
        if rule.grace or (rung >= EARLIEST_SHARE * longest and (length_was_known or rung > first)):
            yield rung
        if rule.kind == "asha":
            rung *= rule.reduction
        elif (index := bisect_left(steps, rung * MEDIAN_SPACING)) < len(steps):
            rung = steps[index]
        else:
            return


def _values_at(curves: list[_Merits], step: float) -> list[float]:
    return [value for each in curves if (value := each.at(step)) is not None]


def _asha_bar(rule: Stop, others: list[float]) -> float:
    """The value that puts a curve in the best 1/`reduction` of all that came this far (Li et al. 2020)."""
    places = max(int((len(others) + 1) / rule.reduction), 1)
    return sorted(others, reverse=True)[places - 1] if others else -math.inf


def _median_bar(rule: Stop, finished: list[float]) -> float:
    """The median stopping rule (Golovin et al. 2017), on the values at one step."""
    return median(finished) if len(finished) >= rule.startup else -math.inf
