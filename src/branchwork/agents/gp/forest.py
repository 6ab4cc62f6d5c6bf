"""Extremely randomised trees (Geurts, Ernst and Wehenkel 2006), which predict where experiments succeed.

Failure has sharp edges, which a Gaussian process fits badly. These trees cut at random, so their vote falls
evenly from the last success to the first failure.
"""

import numpy as np
from numpy.typing import NDArray

from branchwork.agents.scaling import Array

TREES = 32


class Forest:
    """Trees that are grown until each leaf has one outcome, or only equal points.

    All trees grow together, one level at a time. Nodes are numbered in that order, from the roots. A point
    goes on to a node's child, or to the node after that if it lies above the cut. A leaf is its own child.
    """

    def __init__(self, features: Array, succeeded: NDArray[np.bool_], seed: int) -> None:
        """Grow the trees on a row of `features` for each outcome in `succeeded`."""
        generator, levels, grown = np.random.default_rng(seed), [], 0
        nodes, rows = np.divmod(np.arange(TREES * len(features)), len(features))  # numbered within the level
        while len(rows):
            columns, cuts = _best_cuts(features[rows], succeeded[rows], nodes, generator)
            is_split = np.isfinite(cuts)
            child_in_level = 2 * (is_split.cumsum() - 1)
            children = grown + np.where(is_split, len(cuts) + child_in_level, np.arange(len(cuts)))
            levels.append((columns, cuts, children, np.bincount(nodes, succeeded[rows]) / np.bincount(nodes)))
            grown += len(cuts)
            rows, nodes = rows[is_split[nodes]], nodes[is_split[nodes]]
            nodes = child_in_level[nodes] + (features[rows, columns[nodes]] > cuts[nodes])
            rows, nodes = rows[nodes.argsort(kind="stable")], np.sort(nodes)
        self._depth = len(levels) - 1
        self._columns, self._cuts, self._children, self._votes = map(np.hstack, zip(*levels, strict=True))

    def predict(self, features: Array) -> Array:
        """For each row, the share of the trees' vote that is for success."""
        nodes, rows = np.indices((TREES, len(features)))
        for _ in range(self._depth):
            nodes = self._children[nodes] + (features[rows, self._columns[nodes]] > self._cuts[nodes])
        return np.asarray(self._votes[nodes].mean(axis=0))


def _best_cuts(
    features: Array, succeeded: NDArray[np.bool_], nodes: NDArray[np.intp], generator: np.random.Generator
) -> tuple[NDArray[np.intp], Array]:
    """Draw a cut in each column of each node, and keep the one that leaves the least Gini impurity.

    The rows are sorted by `nodes`. Returns a column and a cut for each node; a leaf's cut is infinite.
    """
    starts = np.flatnonzero(np.diff(nodes, prepend=-1))
    cuts = generator.uniform(np.minimum.reduceat(features, starts), np.maximum.reduceat(features, starts))
    is_above = features > cuts[nodes]  # row, column
    size, hits = np.bincount(nodes)[:, None], np.bincount(nodes, succeeded)[:, None]
    above = np.add.reduceat(is_above, starts, dtype=int)  # node, column
    hits_above = np.add.reduceat(is_above & succeeded[:, None], starts, dtype=int)
    purity = hits_above**2 / np.maximum(above, 1) + (hits - hits_above) ** 2 / (size - above)
    purity += 1e-9 * generator.random(purity.shape)  # so that ties favour no column
    is_useful = (above > 0) & (hits > 0) & (hits < size)
    columns = np.where(is_useful, purity, -1).argmax(axis=1)
    return columns, np.where(is_useful, cuts, np.inf)[np.arange(len(starts)), columns]
