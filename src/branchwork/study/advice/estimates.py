"""The score that an experiment which was stopped early might have reached, for the agents to learn from.

The metric of `search.stop` need not be the score, and an early value is not a final one. So the value at
which the experiment stopped is carried over to a score along the line through the latest experiments that
ran to their end, which have both.
"""

import math
from collections import deque
from functools import lru_cache
from statistics import median

from branchwork.config.campaign import SIGN
from branchwork.ledger.experiments import Experiment
from branchwork.ledger.history import History
from branchwork.search.stopping import Merits
from branchwork.store import Store
from branchwork.store.layout import CampaignKeys
from branchwork.store.progress import Curve, load_curves

PEERS = 20


class ScoreEstimator:
    """An estimate uses only what was recorded before it, so a resumed campaign gets the same one."""

    def __init__(self, store: Store, campaign: str) -> None:
        self._peers: deque[Experiment] = deque(maxlen=PEERS)

        @lru_cache(maxsize=PEERS)
        def curve(id: str, metric: str) -> Curve:
            return load_curves(store, CampaignKeys(campaign).stage(id, "train")).get(metric, {})

        self._curve = curve

    def score_of(self, history: History, experiment: Experiment) -> float | None:
        """Its score, or an estimate if it was stopped. Call this for every experiment, in record order.

        Raises:
            StoreError: A curve cannot be fetched.
        """
        if experiment.merit is not None:
            self._peers.append(experiment)
        if experiment.result.status != "stopped":
            return experiment.result.score
        campaign, stop = history.campaign, history.stops[experiment.id]
        if stop.chance is not None:
            return self._forecast(history, stop.expected)
        if stop.bar is None:  # it has stopped itself by the curve of its score, or the steps are spent
            metric, sign = campaign.workload.score_name, SIGN[campaign.goal]
        elif (rule := campaign.stopping) and rule.metric:
            metric, sign = rule.metric, SIGN[rule.goal or campaign.goal]
        else:
            return None
        pairs = []
        for peer in self._peers:
            value = Merits(self._curve(peer.id, metric), sign).at(stop.step)
            if value is not None and math.isfinite(value) and peer.merit is not None:
                pairs.append((value, peer.merit))
        if pairs:
            return history.merit(_carried_over(None if stop.value is None else sign * stop.value, pairs))
        return stop.value if metric and metric == campaign.workload.score_name else None

    def _forecast(self, history: History, expected: float | None) -> float | None:
        """What the model of the curves `expected`, but no better than a score that was really reached."""
        merits = [peer.merit for peer in self._peers if peer.merit is not None]
        if expected is None or not merits:
            return None
        return history.merit(min(history.merit(expected), max(merits)))


def _carried_over(value: float | None, pairs: list[tuple[float, float]]) -> float:
    """From the first number of `pairs` to the second; higher is better in both. None is a diverged run."""
    values, merits = sorted(pair[0] for pair in pairs), sorted(pair[1] for pair in pairs)
    if value is None:
        return merits[0] - (_spread(merits) or abs(merits[0]))
    slope = _spread(merits) / _spread(values) if _spread(merits) and _spread(values) else 1.0
    return min(median(merits) + slope * (value - median(values)), merits[-1])


def _spread(ordered: list[float]) -> float:
    """The distance between the quartiles."""
    quarter = len(ordered) // 4
    return ordered[-1 - quarter] - ordered[quarter]
