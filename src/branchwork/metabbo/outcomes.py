"""What is kept of a set of runs, and the measures that need nothing else."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from branchwork.metabbo.targets import milestones

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Outcomes:
    evaluations: int
    """What each run spent."""
    curves: Floats
    """`(runs, milestones)`: the lowest error so far, at each of `milestones(evaluations)`."""
    hits: NDArray[np.int64]
    """`(runs, 51)`: the evaluation at which each target was first met, or 0."""

    @staticmethod
    def join(parts: Sequence["Outcomes"]) -> "Outcomes":
        curves, hits = (
            np.concatenate([getattr(part, name) for part in parts]) for name in ("curves", "hits")
        )
        return Outcomes(parts[0].evaluations, curves, hits)

    def select(self, rows: slice | NDArray[np.int64]) -> "Outcomes":
        return Outcomes(self.evaluations, self.curves[rows], self.hits[rows])

    @property
    def errors(self) -> Floats:
        """Each run's best value less the optimum."""
        return self.curves[:, -1]

    @property
    def targets_reached(self) -> Floats:
        """Each run's share of the 51 targets."""
        return np.asarray((self.hits > 0).mean(1))

    @property
    def area(self) -> Floats:
        """Each run's area under its share of targets over log evaluations, from 0 to 1."""
        held_for = 1 - np.log(self.hits.clip(min=1)) / np.log(max(2, self.evaluations))
        return np.asarray((held_for * (self.hits > 0)).mean(1))

    @property
    def performance(self) -> Floats:
        """MetaBox's (y₀ − y) / (y₀ − y*) for each run, with y₀ the value of its first point."""
        first = self.curves[:, 0]
        return np.asarray(1 - np.divide(self.errors, first, out=np.zeros_like(first), where=first > 0))

    def ecdf(self) -> Floats:
        """COCO's runtime ECDF: the share of (run, target) pairs met by each milestone."""
        times = np.sort(self.hits[self.hits > 0])
        return np.searchsorted(times, milestones(self.evaluations), side="right") / self.hits.size

    def ert(self) -> Floats:
        """COCO's expected running time for each target: all evaluations spent on it, over its successes."""
        spent = np.where(self.hits > 0, self.hits, self.evaluations).sum(0)
        successes = (self.hits > 0).sum(0)
        return np.asarray(np.where(successes > 0, spent / successes.clip(min=1), np.inf))
