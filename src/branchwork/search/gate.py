"""Comparing scores that pair up: the gate, and the winner against its baselines."""

from collections.abc import Callable, Mapping, Sequence
from statistics import mean

import numpy as np
from numpy.typing import NDArray

from branchwork.runtime.seeds import derive_seed
from branchwork.search.events import Baseline, Estimate, Recorded, Tested
from branchwork.search.history import History, by_merit

Scores = Sequence[float]

_RESAMPLES = 2000
_MOST_RESAMPLED = 2000
"""With more scores than this, the bootstrap's means are drawn from the normal that they converge to."""


def judge(history: History, id: str, scores: Scores, scores_of: Callable[[str], Scores]) -> Recorded:
    """Accept an experiment if it beats the best of its trace, as surely as the campaign demands."""
    proposal, score = history.proposals[id], mean(scores)
    trace = history.traces[proposal.trace]
    rival = trace.best if len(proposal.parents) > 1 else trace.head
    if rival is None:
        return Recorded(id=id, status="accepted", score=score)
    gain, confidence = _gain(history, scores, scores_of(rival.id), id)
    accepted = history.merit(score) > by_merit(rival) and confidence >= (
        history.campaign.search.confidence or 0
    )
    return Recorded(id=id, status="accepted" if accepted else "rejected", score=score, gain=gain)


def conclude(history: History, winner: str, scores: Scores, baselines: Mapping[str, Scores]) -> Tested:
    """The result of the final test."""
    return Tested(
        winner=winner,
        score=_estimate(history, scores, winner),
        baselines={
            name: Baseline(
                score=_estimate(history, theirs, name), gain=_gain(history, scores, theirs, name)[0]
            )
            for name, theirs in baselines.items()
        },
    )


def _estimate(history: History, scores: Scores, identity: str) -> Estimate:
    return _interval(mean(scores), _resampled_means(np.asarray(scores), _rng(history, identity)), len(scores))


def _gain(history: History, ours: Scores, theirs: Scores, identity: str) -> tuple[Estimate, float]:
    """The gain in merit, and the share of resamples in which it is above 0."""
    rng = _rng(history, identity)
    if len(ours) == len(theirs):
        gaps = _resampled_means(np.subtract(ours, theirs), rng)
    else:  # a workload whose number of repeats varies has no pairs
        gaps = _resampled_means(np.asarray(ours), rng) - _resampled_means(np.asarray(theirs), rng)
    gains = gaps * history.merit(1)
    gain = history.merit(mean(ours) - mean(theirs))
    return _interval(gain, gains, min(len(ours), len(theirs))), float((gains > 0).mean())


def _rng(history: History, identity: str) -> np.random.Generator:
    return np.random.default_rng(derive_seed(history.campaign.seed, "bootstrap", identity))


def _resampled_means(values: NDArray[np.float64], rng: np.random.Generator) -> NDArray[np.float64]:
    if len(values) > _MOST_RESAMPLED:
        return rng.normal(values.mean(), values.std() / len(values) ** 0.5, _RESAMPLES)
    return np.asarray(rng.choice(values, (_RESAMPLES, len(values))).mean(axis=1))


def _interval(centre: float, means: NDArray[np.float64], count: int) -> Estimate:
    if count < 2:
        return Estimate(mean=centre)
    low, high = np.quantile(means, [0.025, 0.975])
    return Estimate(mean=centre, low=low, high=high)
