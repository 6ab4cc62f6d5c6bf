"""Scores and metrics of any size, brought to about unit variance for a model. Higher is better."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[np.float64]

LARGEST = 1e300
"""Numbers are cut off here, so that the difference of two does not overflow."""


def bounded(values: ArrayLike) -> Array:
    return np.asarray(np.clip(np.asarray(values, dtype=float), -LARGEST, LARGEST))


def with_log_tail(values: Array) -> Array:
    """The worse half is put on a log scale and cut off, so that a diverged run cannot flatten the rest."""
    values = values - np.median(values)
    if not values.any():
        return values
    scale = values.max() or np.abs(values[values != 0]).min()
    tail = np.log(scale) - np.log(scale + np.abs(values))
    values = np.where(values < 0, tail, np.maximum(values, 0) / scale)
    return _standardised(np.maximum(values, np.quantile(values, 0.25, method="higher") - 4))


def with_cut_tail(values: Array) -> Array:
    """Keeps distances in proportion, as a hypervolume needs. Only values far below the rest are cut off."""
    quartile = np.quantile(values, 0.25, method="higher")
    if spread := values.max() - quartile:
        values = np.maximum(values, quartile - 4 * spread)
    values = values - values.max()
    return _standardised(values / -values.min()) if values.any() else values


def around_limit(excess: Array) -> tuple[Array, float]:
    """How far values lie beyond a limit, on a scale that is linear near it; and the limit on that scale.

    A value exactly on the limit keeps it, and is moved inside so that a model can tell.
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
