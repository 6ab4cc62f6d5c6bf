"""The peak ratio, for problems with many global optima."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from branchwork.metabbo.compiled import compiled
from branchwork.metabbo.measures.protocol import Measure
from branchwork.metabbo.outcomes import Floats

ACCURACIES = np.array([1e-1, 1e-2, 1e-3, 1e-4, 1e-5])
_TABLED_ACCURACY = 1e-4
_UNVISITED = 1e4  # the error that training assumes for a peak with no point near it yet


class PeakRatio(Measure):
    """The share of the global optima that a run has found, averaged over the competition's five accuracies.

    Every evaluated point counts for the optimum nearest to it. The error is that of the best point.
    """

    score_name, error_name = "peak ratio", "error"

    def __init__(self, problems: Sequence[Any]) -> None:
        self._peaks = [np.ascontiguousarray(problem.peaks, float) for problem in problems]
        self._optima = [problem.optimum for problem in problems]
        self._errors = [np.full(len(peaks), np.inf) for peaks in self._peaks]

    def add(self, points: Tensor, values: Tensor, /) -> None:
        runs = zip(points.cpu().contiguous().numpy(), values.cpu().numpy(), strict=True)
        for run, (x, y) in enumerate(runs):
            _credit_nearest(self._peaks[run], x, y - self._optima[run], self._errors[run])

    def scores(self) -> Floats:
        return np.array([(errors[:, None] <= ACCURACIES).mean() for errors in self._errors])

    def errors(self) -> Floats:
        return np.array([errors.min() for errors in self._errors])

    def log_errors(self) -> Floats:
        return np.array([np.log10(errors.clip(ACCURACIES[-1], _UNVISITED)).mean() for errors in self._errors])

    def details(self) -> dict[str, Floats]:
        found = np.array([(errors <= _TABLED_ACCURACY).mean() for errors in self._errors])
        return {"peak_ratio_1e-4": found, "success_1e-4": (found == 1).astype(float)}

    def solutions(self) -> Sequence[Floats]:
        """The lowest error near each optimum."""
        return self._errors


@compiled
def _credit_nearest(peaks: Floats, points: Floats, errors: Floats, lowest: Floats) -> None:
    for i in range(len(points)):
        nearest, least = 0, np.inf
        for peak in range(len(peaks)):
            distance = 0.0
            for axis in range(points.shape[1]):
                distance += (points[i, axis] - peaks[peak, axis]) ** 2
            if distance < least:
                nearest, least = peak, distance
        lowest[nearest] = min(lowest[nearest], errors[i])
