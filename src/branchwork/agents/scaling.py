"""Scores and metrics of any size, brought to about unit variance for a model. Higher is better."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[np.float64]

LARGEST = 1e300
"""Numbers are cut off here, so that the difference of two does not overflow."""


def bounded(values: ArrayLike) -> Array:
    """The values as floats, clipped to plus or minus `LARGEST`."""
    return np.asarray(np.clip(np.asarray(values, dtype=float), -LARGEST, LARGEST))


def with_log_tail(values: Array) -> Array:
    """Standardise scores, after putting those below the median on a log scale and clipping the worst.

    Otherwise one diverged run would make all the other scores look equal.
    """
    values = values - np.median(values)
    if not values.any():
        return values
    scale = values.max() or np.abs(values[values != 0]).min()
    tail = np.log(scale) - np.log(scale + np.abs(values))
    values = np.where(values < 0, tail, np.maximum(values, 0) / scale)
    return _standardised(np.maximum(values, np.quantile(values, 0.25, method="higher") - 4))


def above_worst(merits: Array) -> Array:
    """As `with_log_tail`, but the worst becomes 0, which is what a model expects far from all points.

    That keeps its search off the edges. A failure has the merit -inf, and counts as the worst score.
    """
    scored = merits > -np.inf
    values = with_log_tail(bounded(merits[scored]))
    targets = np.zeros(len(merits))
    targets[scored] = values - values.min() if values.any() else float(not scored.all())
    return targets


def with_cut_tail(values: Array) -> Array:
    """Standardise linearly, as a hypervolume needs, after clipping the values far below the rest."""
    quartile = np.quantile(values, 0.25, method="higher")
    if spread := values.max() - quartile:
        values = np.maximum(values, quartile - 4 * spread)
    values = values - values.max()
    return _standardised(values / -values.min()) if values.any() else values


def around_limit(excess: Array) -> tuple[Array, float]:
    """Standardise the amounts by which a metric exceeds a limit, on a scale that is linear near the limit.

    A value exactly on the limit is allowed, so it is moved inside, where a model counts it as feasible.

    Returns:
        The scaled values, and where the limit lies on the same scale.
    """
    sizes = np.abs(excess[excess != 0])
    if not sizes.size:
        return np.zeros_like(excess), 1.0
    scale = max(float(np.median(sizes)), sizes.max() / LARGEST)
    values = np.arcsinh(np.where(excess == 0, -sizes.min(), excess) / scale)
    spread = float(values.std()) if np.ptp(values) > 1e-9 else 1.0
    return (values - values.mean()) / spread, float(-values.mean() / spread)


def _standardised(values: Array) -> Array:
    return np.asarray((values - values.mean()) / (values.std() or 1))
