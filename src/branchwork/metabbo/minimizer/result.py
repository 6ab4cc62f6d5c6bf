"""Every evaluation so far, and the best of them."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from branchwork.metabbo.outcomes import Floats

FAILED = 1e300
"""What an optimizer is told for a value that is not finite."""


@dataclass(frozen=True)
class Minimum:
    x: Floats
    """The feasible point with the lowest value; if there is none, the least infeasible."""
    value: float
    evaluations: int
    history: Any = field(default=None, repr=False, compare=False)
    """A NumPy record array with the `x`, `value` and constraint `violation` of each evaluation, in order."""
    success: bool = True
    """Whether `x` meets the constraints."""
    message: str = ""
    """Why the search ended."""

    @property
    def fun(self) -> float:
        """SciPy's name for `value`."""
        return self.value

    @property
    def nfev(self) -> int:
        """SciPy's name for `evaluations`."""
        return self.evaluations


class EvaluationLog:
    def __init__(self, dim: int) -> None:
        self.count = 0
        self.best: tuple[float, float, int] | None = None
        """The violation, value and position of the best evaluation with a finite value."""
        self._rows = np.empty(64, [("x", float, (dim,)), ("value", float), ("violation", float)])

    @property
    def rows(self) -> Any:
        rows = self._rows[: self.count].view(np.recarray)
        rows.flags.writeable = False
        return rows

    def add(self, points: Floats, values: Floats, violations: Floats) -> None:
        first, end = self.count, self.count + len(values)
        if end > len(self._rows):
            self._rows = np.resize(self._rows, 2 * end)
        new = self._rows[first:end]
        new["x"], new["value"], new["violation"] = points, values, violations
        self.count = end
        for entry in zip(violations.tolist(), values.tolist(), range(first, end), strict=True):
            if -math.inf < entry[1] < FAILED and (self.best is None or entry < self.best):
                self.best = entry

    def minimum(self, message: str) -> Minimum | None:
        if self.best is None:
            return None
        violation, value, position = self.best
        if violation:
            message += f"; no point met the constraints, and the nearest missed by {violation:.3g}"
        return Minimum(self._rows["x"][position].copy(), value, self.count, self.rows, not violation, message)
