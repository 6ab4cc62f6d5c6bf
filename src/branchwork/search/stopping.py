"""Whether to stop an experiment early: pure functions of its learning curve and those of earlier ones.

The steps at which a curve is judged follow from the curves alone. So a decision names the same step however
late it is taken, as after a restart.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Mapping
from itertools import accumulate, islice, takewhile
from statistics import median

from branchwork.config.campaign import SIGN, Campaign, Goal, Stop
from branchwork.ledger.events import Stopped
from branchwork.ledger.history import History
from branchwork.store.progress import lasting_steps

Curve = Mapping[float, float | None]
"""One metric by step, in rising order of step. None stands for NaN or an infinity."""
Curves = Mapping[str, Curve]

MOST_PEERS = 200
"""The newest earlier experiments that a curve is compared with, so that a decision's cost stops growing."""
EARLIEST_SHARE = 0.05
"""Without `grace`, no step within this share of the longest curve is judged."""
MEDIAN_SPACING = 1.1
"""The median rule judges a step if it is this many times the last one that it judged."""


class Merits:
    """A curve, signed so that higher is better."""

    def __init__(self, curve: Curve, sign: float, until: float = math.inf) -> None:
        self.steps = [step for step in curve if step <= until]
        self.values = [-math.inf if (value := curve[step]) is None else sign * value for step in self.steps]

    def at(self, step: float) -> float | None:
        """The value at `step`, or else the worse of those on either side. None if the curve lacks a side."""
        before, after = bisect_right(self.steps, step) - 1, bisect_left(self.steps, step)
        return (
            min(self.values[before], self.values[after]) if before >= 0 and after < len(self.steps) else None
        )


def trade_offs(campaign: Campaign) -> dict[str, Goal]:
    """The other metrics by which a run that is behind on `search.stop.metric` may still be worth having."""
    metric, score = campaign.stopping and campaign.stopping.metric, campaign.workload.score_name
    goals = campaign.objectives | ({score: campaign.goal} if score and metric in campaign.objectives else {})
    return {name: goal for name, goal in goals.items() if name != metric}


def stop_decision(history: History, id: str, curves_of: Callable[[str], Curves]) -> Stopped | None:
    """The entry that stops the running experiment `id`, or None if it may go on.

    Args:
        history: Of a campaign with `search.stop`.
        id: An experiment in flight.
        curves_of: Gives an experiment's curves of `search.stop.metric` and of the `trade_offs`.
    """
    rule = history.campaign.stopping
    assert rule is not None, "only a campaign with search.stop is reviewed"
    assert rule.goal is not None, "a campaign gives its stop a goal"
    sign, goals, own = SIGN[rule.goal], trade_offs(history.campaign), curves_of(id)
    ours = Merits(curve := own.get(metric := str(rule.metric), {}), sign)
    if not curve:
        return None
    theirs = {peer: curves_of(peer) for peer in islice(_peers(history, id), MOST_PEERS)}
    peers = {
        peer: Merits(
            curves.get(metric, {}), sign, history.stops[peer].step if peer in history.stops else math.inf
        )
        for peer, curves in theirs.items()
    }
    ended = [history.experiments[peer] for peer in peers if _ran_to_its_end(history, peer)]
    finished = [peers[each.id] for each in ended]
    longest = max((each.steps[-1] for each in peers.values() if each.steps), default=0)
    last = max((each.steps[-1] for each in finished if each.steps), default=math.inf)
    length_was_known = any(each.ended <= history.in_flight[id] for each in ended)
    best_so_far = list(accumulate(ours.values, max))
    for step in _rungs(rule, lasting_steps(ours.steps), longest, length_was_known):
        if step >= last:  # it is about to end anyway
            return None
        index = bisect_left(ours.steps, step)
        rivals = [peer for peer in peers if _is_as_good(theirs[peer], own, goals, step)]
        if rule.kind == "asha":
            merit, bar = ours.values[index], _asha_bar(rule, _values_at([peers[p] for p in rivals], step))
        else:
            merit = best_so_far[index] if curve[step] is not None else -math.inf
            bar = _median_bar(
                rule, _values_at([peers[p] for p in rivals if _ran_to_its_end(history, p)], step)
            )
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
        counts = counts and is_up_to_date(history, other)
        if counts and (not history.inherits or history.depth_of(history.proposals[other]) == depth):
            yield other


def is_up_to_date(history: History, id: str) -> bool:
    """Whether no change has come between its curve and now. Only a run with a score is checked for that."""
    if (recorded := history.experiments.get(id)) and recorded.merit is not None:
        return recorded.runs[0].version not in history.versions.outdated
    return history.proposals[id].code == history.versions.code


def _ran_to_its_end(history: History, id: str) -> bool:
    return id in history.experiments and id not in history.stops


def _is_as_good(theirs: Curves, ours: Curves, goals: Mapping[str, Goal], step: float) -> bool:
    """Whether they are known to match us on all of `goals`, by the last values up to `step` or the first."""

    def latest(curve: Curve) -> float | None:
        return curve[max((each for each in curve if each <= step), default=min(curve))] if curve else None

    for name, goal in goals.items():
        their, our = latest(theirs.get(name, {})), latest(ours.get(name, {}))
        if their is None or our is None or SIGN[goal] * their < SIGN[goal] * our:
            return False
    return True


def _rungs(rule: Stop, steps: list[float], longest: float, length_was_known: bool) -> Iterator[float]:
    """Those of `steps` at which to judge: the first to reach each rung.

    If no curve had ended when this one began, its first step may be too early, and is passed over.
    """
    rung = first = rule.grace or next((step for step in steps if step > 0), math.inf)
    while rung <= steps[-1]:
        if rule.grace or (rung >= EARLIEST_SHARE * longest and (length_was_known or rung > first)):
            yield steps[bisect_left(steps, rung)]
        if rule.kind == "asha":
            rung *= rule.reduction
        elif (index := bisect_left(steps, rung * MEDIAN_SPACING)) < len(steps):
            rung = steps[index]
        else:
            return


def _values_at(curves: list[Merits], step: float) -> list[float]:
    return [value for each in curves if (value := each.at(step)) is not None]


def _asha_bar(rule: Stop, others: list[float]) -> float:
    """The value that puts a curve in the best 1/`reduction` of all that came this far (Li et al. 2020)."""
    places = max(int((len(others) + 1) / rule.reduction), 1)
    return sorted(others, reverse=True)[places - 1] if others else -math.inf


def _median_bar(rule: Stop, finished: list[float]) -> float:
    """The median stopping rule (Golovin et al. 2017), on the values at one step."""
    return median(finished) if len(finished) >= rule.startup else -math.inf
