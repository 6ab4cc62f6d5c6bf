"""Between the unit cube that optimizers search and the user's variables."""

from typing import Any

import numpy as np

from branchwork.errors import UserError
from branchwork.metabbo.arguments import checked_bounds, numbers
from branchwork.metabbo.outcomes import Floats


class Domain:
    def __init__(self, bounds: Any, x0: Any, integrality: Any, *, drop_fixed: bool) -> None:
        """With `drop_fixed`, a variable that can take only one value is left out of the cube."""
        pairs = checked_bounds(bounds)
        given = (
            None if x0 is None else np.atleast_1d(numbers(x0, "x0 should be one number for each variable"))
        )
        if given is not None and len(pairs) == 1 and hasattr(bounds, "lb"):  # as in Bounds(0, 1)
            pairs *= max(1, len(given))
        self.given_bounds, self.given_start = pairs, given
        self.low, self.high = np.array(pairs).T
        self.dim = len(pairs)
        self.integers = self._checked_integrality(integrality)
        if given is not None:
            self._check_start(given)
        self.low = np.where(self.integers, np.ceil(self.low), self.low)
        self.high = np.where(self.integers, np.floor(self.high), self.high)
        for index in np.flatnonzero(self.low > self.high):
            raise UserError(f"variable {index} is an integer, but no whole number lies within {pairs[index]}")
        varying = self.low < self.high
        self.searched = np.flatnonzero(varying) if drop_fixed and varying.any() else np.arange(self.dim)
        self.has_integers = bool(self.integers.any())

        # Each whole number gets an equal share of the cube.
        low, width = self.low - self.integers / 2, self.high - self.low + self.integers
        width = np.where(width > 0, width, 1)
        self._width = width[self.searched]
        self.grain = (self.integers / width)[self.searched] if self.has_integers else None
        self.start = None if given is None else ((given - low) / width)[self.searched].clip(0, 1)
        # Points are measured from x0, so that x0 itself comes back without rounding.
        self._origin = low if given is None else given
        self._unit_origin = 0 if self.start is None else self.start

    def place(self, unit: Floats) -> Floats:
        """From `(n, searched)` in the cube to `(n, dim)`, within the bounds and whole where required."""
        moves = (unit - self._unit_origin) * self._width
        if self.start is not None or unit.max() >= 1:
            moves[unit <= 0], moves[unit >= 1] = -np.inf, np.inf  # exactly on the bound
        points = np.empty((len(unit), self.dim))
        points[:] = self._origin
        points[:, self.searched] += moves
        if self.has_integers:
            points[:, self.integers] = points[:, self.integers].round() + 0.0  # no negative zero
        return np.asarray(np.minimum(np.maximum(points, self.low), self.high))

    def _checked_integrality(self, integrality: Any) -> Any:
        complaint = f"integrality should be true or false for each of the {self.dim} variables"
        flags = numbers(False if integrality is None else integrality, complaint)
        if flags.shape not in ((), (1,), (self.dim,)) or not np.isin(flags, (0, 1)).all():
            raise UserError(f"{complaint}, not {integrality!r:.60}")
        return np.broadcast_to(flags == 1, self.dim)

    def _check_start(self, x0: Floats) -> None:
        if x0.shape != (self.dim,):
            raise UserError(
                f"x0 should be one number for each of the {self.dim} variables, not of shape {x0.shape}"
            )
        for index in np.flatnonzero(~((self.low <= x0) & (x0 <= self.high))):
            raise UserError(
                f"x0[{index}] should lie within ({self.low[index]}, {self.high[index]}), not at {x0[index]}"
            )
