"""The result of the final test: the winner's score, and its gains over the baselines."""

from collections.abc import Mapping
from statistics import mean

from branchwork import statistics
from branchwork.ledger.events import Baseline, Estimate, Tested
from branchwork.ledger.history import History
from branchwork.study.gate import Scores, gain_over


def conclude(history: History, winner: str, scores: Scores, baselines: Mapping[str, Scores]) -> Tested:
    """The result of the final test."""
    compared = {
        name: Baseline(
            score=_estimate(theirs),
            gain=gain_over(history, scores, theirs),
            paired=len(scores) == len(theirs),
        )
        for name, theirs in baselines.items()
    }
    return Tested(winner=winner, score=_estimate(scores), baselines=compared)


def _estimate(scores: Scores) -> Estimate:
    low, high = statistics.mean_interval(scores) or (None, None)
    return Estimate(mean=mean(scores), low=low, high=high)
