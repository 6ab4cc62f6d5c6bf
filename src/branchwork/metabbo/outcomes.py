"""What is kept of a set of runs, and the measures that need nothing else."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from branchwork.metabbo.targets import milestones

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class OwnMeasure:
    """What a suite's own measure found, where it takes the place of COCO's targets."""

    score_name: str
    error_name: str
    scores: Floats
    """`(runs, milestones)`."""
    details: Mapping[str, Floats]
    solutions: tuple[Floats, ...]
    """One for each run, or none."""

    @staticmethod
    def join(parts: Sequence["OwnMeasure"]) -> "OwnMeasure":
        """A detail that some runs lack, such as a fiftieth task's error, is NaN for those."""
        names = dict.fromkeys(name for part in parts for name in part.details)
        details = {
            name: np.concatenate(
                [part.details.get(name, np.full(len(part.scores), np.nan)) for part in parts]
            )
            for name in names
        }
        scores = np.concatenate([part.scores for part in parts])
        solutions = tuple(one for part in parts for one in part.solutions)
        return replace(parts[0], scores=scores, details=details, solutions=solutions)

    def select(self, rows: slice | NDArray[np.int64]) -> "OwnMeasure":
        details = {name: column[rows] for name, column in self.details.items()}
        kept = np.arange(len(self.scores))[rows] if self.solutions else ()
        solutions = tuple(self.solutions[row] for row in kept)
        return replace(self, scores=self.scores[rows], details=details, solutions=solutions)


@dataclass(frozen=True)
class Outcomes:
    evaluations: int
    """What each run spent."""
    curves: Floats
    """`(runs, milestones)`: the lowest error so far, at each of `milestones(evaluations)`."""
    hits: NDArray[np.int64]
    """`(runs, 51)`: the evaluation at which each target was first met, or 0. Empty with `own`."""
    own: OwnMeasure | None = None

    @staticmethod
    def join(parts: Sequence["Outcomes"]) -> "Outcomes":
        curves, hits = (
            np.concatenate([getattr(part, name) for part in parts]) for name in ("curves", "hits")
        )
        own = [part.own for part in parts if part.own]
        return Outcomes(parts[0].evaluations, curves, hits, OwnMeasure.join(own) if own else None)

    def select(self, rows: slice | NDArray[np.int64]) -> "Outcomes":
        return Outcomes(
            self.evaluations, self.curves[rows], self.hits[rows], self.own and self.own.select(rows)
        )

    @property
    def score_name(self) -> str:
        return self.own.score_name if self.own else "targets"

    @property
    def scores(self) -> Floats:
        """Each run's score by its suite's measure, from 0 to 1; higher is better."""
        return self.own.scores[:, -1] if self.own else self.targets_reached

    @property
    def losses(self) -> Floats:
        """What optimizers are ranked by, lowest first: the errors, or 1 less an own measure's scores."""
        return 1 - self.scores if self.own else self.errors

    def anytime(self) -> Floats:
        """The mean score at each milestone."""
        return np.asarray(self.own.scores.mean(0)) if self.own else self.ecdf()

    @property
    def errors(self) -> Floats:
        """Each run's best value less the optimum, or its error by its suite's own measure."""
        return self.curves[:, -1]

    @property
    def targets_reached(self) -> Floats:
        """Each run's share of the 51 targets."""
        return np.asarray((self.hits > 0).mean(1))

    @property
    def area(self) -> Floats:
        """Each run's area under its score over log evaluations, from 0 to 1."""
        if self.own:
            widths = np.diff(np.log(milestones(self.evaluations))) / np.log(max(2, self.evaluations))
            return np.asarray(self.own.scores[:, :-1] @ widths)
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
