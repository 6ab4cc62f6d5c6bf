"""95% intervals of scores that vary both with the training seed and with the item.

Each argument has a row for each seed and a column for each item. The interval over items is that of the rows'
mean, and the margin over seeds is Student's. They are added in quadrature, each with its own critical value
(MOVER). `benchmarks/search/final_test.py` measures the coverage.
"""

import math

import numpy as np
from numpy.typing import NDArray

from branchwork import statistics
from branchwork.statistics import Interval

Table = NDArray[np.float64]


def mean_interval(scores: Table) -> Interval | None:
    """Of the mean score. With one score for each seed, it covers only the seeds."""
    return _widened(statistics.mean_interval(scores.mean(axis=0)), float(scores.mean()), scores)


def difference_interval(ours: Table, theirs: Table) -> Interval | None:
    """Of the mean of `ours - theirs`, paired by seed, and by item if both have equally many.

    A table with one row stands for every seed.
    """
    first, second = ours.mean(axis=0), theirs.mean(axis=0)
    centre = statistics.mean_difference(first, second)
    if len(first) == len(second):
        return _widened(
            statistics.paired_interval(first, second), centre, statistics.differences(ours, theirs)
        )
    gaps = statistics.differences(ours.mean(axis=1, keepdims=True), theirs.mean(axis=1, keepdims=True))
    over_items = statistics.unpaired_interval(first, second)
    return over_items and _widened(over_items, centre, gaps)


def _widened(over_items: Interval | None, centre: float, values: Table) -> Interval | None:
    seeds, items = values.shape
    if seeds == 1 or (over_items is None and items > 1):
        return over_items
    low, high = over_items or (centre, centre)
    margin = statistics.pooled_noise([values.mean(axis=1).tolist()]).margin(seeds)
    return centre - math.hypot(centre - low, margin), centre + math.hypot(high - centre, margin)
