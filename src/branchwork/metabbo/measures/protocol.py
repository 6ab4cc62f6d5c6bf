"""What a suite's measure must do."""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np
from torch import Tensor

from branchwork.metabbo.outcomes import Floats
from branchwork.metabbo.problems.protocol import Problem
from branchwork.metabbo.targets import TARGETS


class Measure(Protocol):
    """Follows a batch of runs. Subclass it, set the two names and write the first three methods."""

    score_name: str
    error_name: str

    def add(self, points: Tensor, values: Tensor, /) -> None:
        """Take in the latest points `(runs, n, dim)`, within the bounds, and their noise-free values."""

    def scores(self) -> Floats:
        """Each run's score so far, from 0 to 1; higher is better."""

    def errors(self) -> Floats:
        """Each run's error so far; lower is better."""

    def log_errors(self) -> Floats:
        """Training rewards the fall of these, one for each run."""
        return np.asarray(np.log10(self.errors().clip(TARGETS[-1], 1e300)))

    def details(self) -> dict[str, Floats]:
        """More columns for a bench's rows, each with one number a run."""
        return {}

    def solutions(self) -> Sequence[Floats]:
        """For each run a small array that shows what it found, or nothing."""
        return ()


MeasureFactory = Callable[[Sequence[Problem], str], Measure | None]
"""From a problem for each run and a device to a new measure, or to None for COCO's targets."""
