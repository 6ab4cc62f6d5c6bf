"""Confidence intervals of means, for campaigns, benches and benchmarks alike.

They use Student's t, since a percentile bootstrap is far too narrow on a few values. Each function returns
None where there is too little to tell.
"""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from branchwork.statistics.distributions import beta_quantile, t_cdf, t_critical

Interval = tuple[float, float]

ALPHA = 0.05
FEWEST = 5
"""With fewer values, no interval holds its 95% unless they are known to be normal."""
_ROUNDING = 1e-12


class Noise(NamedTuple):
    """How much runs of one experiment differ."""

    variance: float
    freedom: int
    """The degrees of freedom behind it; with 0, nothing is known."""

    def margin(self, *runs: int) -> float:
        """Half the 95% interval of a mean of that many runs, or of the difference of two such means."""
        return t_critical(self.freedom, ALPHA) * math.sqrt(self.variance * sum(1 / each for each in runs))


def pooled_noise(groups: Iterable[Sequence[float]]) -> Noise:
    """From the scores of several experiments, each about its own mean. It takes the noise to be normal."""
    repeated = [np.asarray(group, float) for group in groups if len(group) > 1]
    squares = sum(float((differences(group, group.mean()) ** 2).sum()) for group in repeated)
    freedom = sum(len(group) - 1 for group in repeated)
    return Noise(squares / max(freedom, 1), freedom)


def differences(ours: ArrayLike, theirs: ArrayLike) -> NDArray[np.float64]:
    """`ours - theirs`, with 0 where they differ by floating-point rounding alone."""
    ours, theirs = np.asarray(ours, float), np.asarray(theirs, float)
    return np.where(np.isclose(ours, theirs, rtol=_ROUNDING, atol=0), 0.0, ours - theirs)


def mean_difference(ours: ArrayLike, theirs: ArrayLike) -> float:
    """The difference of two means, or 0 if rounding in the sums could account for it."""
    ours, theirs = np.asarray(ours, float), np.asarray(theirs, float)
    difference = math.fsum(ours) / len(ours) - math.fsum(theirs) / len(theirs)
    size = max(np.abs(ours).mean(), np.abs(theirs).mean())
    return difference if abs(difference) > _ROUNDING * size else 0.0


def mean_interval(scores: ArrayLike) -> Interval | None:
    """The 95% interval of the mean. Scores that are all 0 or 1 get Clopper and Pearson's."""
    scores = np.asarray(scores, float)
    if len(scores) < FEWEST or not _are_binary(scores):
        return _t_interval(scores)
    hits, misses = int(scores.sum()), int((1 - scores).sum())
    low = beta_quantile(hits, misses + 1, ALPHA / 2) if hits else 0.0
    high = 1 - beta_quantile(misses, hits + 1, ALPHA / 2) if misses else 1.0
    return low, high


def paired_interval(ours: ArrayLike, theirs: ArrayLike) -> Interval | None:
    """The 95% interval of the mean of `ours - theirs`, two scores for each item.

    Scores that are all 0 or 1 get Bonett and Price's (2012), which adds one win and one loss.
    """
    ours, theirs = np.asarray(ours, float), np.asarray(theirs, float)
    gaps = differences(ours, theirs)
    if len(gaps) < FEWEST or not (_are_binary(ours) and _are_binary(theirs)):
        return _t_interval(gaps)
    padded = np.append(gaps, [1, -1])
    margin = t_critical(math.inf, ALPHA) * padded.std() / math.sqrt(len(padded))
    return max(float(padded.mean() - margin), -1), min(float(padded.mean() + margin), 1)


def unpaired_interval(ours: ArrayLike, theirs: ArrayLike) -> Interval | None:
    """The 95% interval of the difference of two independent means, from the interval of each (MOVER)."""
    first, second = mean_interval(ours), mean_interval(theirs)
    if first is None or second is None:
        return None
    a, b = float(np.mean(np.asarray(ours))), float(np.mean(np.asarray(theirs)))
    centre = mean_difference(ours, theirs)
    return centre - math.hypot(a - first[0], second[1] - b), centre + math.hypot(first[1] - a, b - second[0])


def stratified_interval(scores: NDArray[np.float64]) -> Interval | None:
    """The 95% interval of the mean of `(problems, runs)` scores, on these very problems.

    With a single run of each, the spread between the problems stands in for that between runs.
    """
    problems, runs = scores.shape
    if runs == 1 or problems == 1 or scores.size < FEWEST:
        return _t_interval(scores.ravel())
    variances, centre = scores.var(axis=1, ddof=1), float(scores.mean())
    if not variances.any():
        return centre, centre
    freedom = (runs - 1) / ((variances / variances.sum()) ** 2).sum()  # Welch and Satterthwaite
    margin = t_critical(float(freedom), ALPHA) * math.sqrt(variances.sum() / runs) / problems
    return centre - margin, centre + margin


def confidence_above_zero(gaps: NDArray[np.float64]) -> float:
    """One less the p-value of a one-sided t-test. Values with no spread count by their sign."""
    if len(gaps) < 2 or not (spread := gaps.std(ddof=1)):
        return float(gaps.mean() > 0)
    return t_cdf(len(gaps) - 1, float(gaps.mean() / spread) * math.sqrt(len(gaps)))


def unpaired_confidence(ours: ArrayLike, theirs: ArrayLike) -> float:
    """As `confidence_above_zero`, for the difference of two independent means (Welch's test)."""
    ours, theirs = np.asarray(ours, float), np.asarray(theirs, float)
    if min(len(ours), len(theirs)) < 2 or not (ours.std() or theirs.std()):
        return float(mean_difference(ours, theirs) > 0)
    sizes = np.array([len(ours), len(theirs)])
    variances = np.array([ours.var(ddof=1), theirs.var(ddof=1)]) / sizes
    freedom = 1 / ((variances / variances.sum()) ** 2 / (sizes - 1)).sum()
    return t_cdf(float(freedom), float((ours.mean() - theirs.mean()) / np.sqrt(variances.sum())))


def _t_interval(values: NDArray[np.float64]) -> Interval | None:
    """Student's, widened on the side of the longer tail by the first Cornish-Fisher term."""
    if (count := len(values)) < FEWEST:
        return None
    centre = float(values.mean())
    if not differences(values, centre).any() or not (spread := float(values.std(ddof=1))):
        # Five fair coins fall alike more often than 1 time in 20.
        return (centre, centre) if count > FEWEST else None
    t, error = t_critical(count - 1, ALPHA), spread / math.sqrt(count)
    skew = float((((values - centre) / spread) ** 3).sum()) * count / ((count - 1) * (count - 2))
    shift = skew * (2 * t**2 + 1) / (6 * math.sqrt(count))
    return centre - error * (t - min(shift, 0)), centre + error * (t + max(shift, 0))


def _are_binary(scores: NDArray[np.float64]) -> bool:
    return bool(((scores == 0) | (scores == 1)).all())
