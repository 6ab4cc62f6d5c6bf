"""Agents that only report: which validation items experiments win and lose together."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from branchwork.agents.arguments import checked_arguments, score_or_none
from branchwork.agents.protocol import NO_CONTEXT, Context, Document
from branchwork.agents.scaling import bounded
from branchwork.config.campaign import Count, Goal
from branchwork.config.space import Params, Space
from branchwork.extras import require_extra


class _ItemScores:
    """The validation scores, with a row for each experiment and a column for each item."""

    def __init__(self) -> None:
        self._rows: list[tuple[float, ...]] = []
        self._known = 0

    def add(self, x: Params, y: float | None, scores: tuple[float, ...]) -> Document:
        """Add a row and return the tell document.

        No row is added for a failure, or for scores whose number differs from that of the first row.
        """
        self._known += 1
        usable = bool(scores) and len(scores) == len(self._rows[0] if self._rows else scores)
        if usable:
            self._rows.append(scores)
        return {"x": x, "y": score_or_none(y), "known": self._known, "scores": scores if usable else None}

    def __len__(self) -> int:
        return len(self._rows)

    def matrix(self) -> NDArray[np.float64]:
        return np.array(self._rows, dtype=float, ndmin=2)

    def centred(self) -> NDArray[np.float64] | None:
        """The scores minus each item's mean, which removes its difficulty. None if all rows are equal."""
        matrix = self.matrix() / (np.abs(self.matrix()).max(initial=0) or 1)  # so that no square overflows
        return matrix - matrix.mean(axis=0) if (matrix != matrix[0]).any() else None


class Cluster:
    """Groups the items by k-means over how each experiment did on them. The largest group is 0."""

    @checked_arguments
    def __init__(self, space: Space, *, seed: int = 0, goal: Goal = "maximize", clusters: Count = 3) -> None:
        """Raises a UserError if an argument is not valid, or the extra `gp` is not installed."""
        require_extra("gp")
        self.clusters = clusters
        self._seed, self._scores = seed, _ItemScores()
        self.layout: int | None = None
        """How many clusters the latest report had: fewer than asked for, if few items differ."""

    def tell(self, x: Params, y: float | None, context: Context = NO_CONTEXT) -> Document:
        """Take one experiment, whose item scores are in `context.scores`."""
        return self._scores.add(x, y, context.scores)

    def report(self) -> Document:
        """Each item's cluster, and each cluster's size and mean score. None until experiments differ."""
        found: dict[str, Any] = dict.fromkeys(["labels", "sizes", "means"])
        if (centred := self._scores.centred()) is not None:
            labels = self._label(centred.T.round(12))
            sizes = np.bincount(labels)
            means = np.bincount(labels, bounded(self._scores.matrix()).mean(axis=0)) / sizes
            found = {"labels": labels.tolist(), "sizes": sizes.tolist(), "means": means.tolist()}
            self.layout = len(sizes)
        return {"experiments": len(self._scores), **found}

    def _label(self, items: NDArray[np.float64]) -> NDArray[np.intp]:
        from sklearn.cluster import KMeans  # slow to load

        count = min(self.clusters, len(np.unique(items, axis=0)))
        labels = KMeans(count, n_init=4, random_state=self._seed).fit_predict(items)
        return np.asarray(np.argsort(np.argsort(-np.bincount(labels), kind="stable"))[labels])


class Decomposition:
    """Principal components of the item scores. Items whose loadings share a sign rise and fall together."""

    @checked_arguments
    def __init__(
        self, space: Space, *, seed: int = 0, goal: Goal = "maximize", components: Count = 2
    ) -> None:
        """Raises a UserError if an argument is not valid, or the extra `gp` is not installed."""
        require_extra("gp")
        self.components = components
        self._seed, self._scores = seed, _ItemScores()
        self.layout: int | None = None
        """How many components the latest report had: fewer than asked for, if there is little data."""

    def tell(self, x: Params, y: float | None, context: Context = NO_CONTEXT) -> Document:
        """Take one experiment, whose item scores are in `context.scores`."""
        return self._scores.add(x, y, context.scores)

    def report(self) -> Document:
        """Each component's share of the variance, and its loadings. None until experiments differ."""
        found: dict[str, Any] = dict.fromkeys(["explained", "loadings"])
        if (centred := self._scores.centred()) is not None:
            from sklearn.decomposition import PCA  # slow to load

            self.layout = min(self.components, len(centred) - 1, centred.shape[1])
            model = PCA(self.layout, random_state=self._seed).fit(centred)
            found = {
                "explained": model.explained_variance_ratio_.tolist(),
                "loadings": model.components_.tolist(),
            }
        return {"experiments": len(self._scores), **found}
