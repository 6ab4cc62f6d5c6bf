"""SciPy's constraints. A point that breaks them is moved to the nearest one that does not."""

import math
import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize

from branchwork.errors import UserError
from branchwork.metabbo.arguments import numbers
from branchwork.metabbo.minimizer.domain import Domain
from branchwork.metabbo.outcomes import Floats

_TOLERANCE = 1e-8


class _Constraint(NamedTuple):
    """low <= function(x) <= high."""

    function: Callable[[Floats], Any]
    low: Any
    high: Any


class Constraints:
    def __init__(self, constraints: Any, domain: Domain) -> None:
        listed = constraints if isinstance(constraints, list | tuple) else [constraints]
        self._constraints = [_parsed(one, index, domain.dim) for index, one in enumerate(listed)]
        self._domain = domain
        self._movable = np.flatnonzero((~domain.integers & (domain.low < domain.high))[domain.searched])
        low, high = [], []
        for index, (one, values) in enumerate(zip(self._constraints, self._each(self._first()), strict=True)):
            complaint = f"constraints[{index}] has {len(values)} values, and should have as many limits"
            limits = [numbers(limit, complaint).ravel() for limit in (one.low, one.high)]
            if any(len(limit) not in (1, len(values)) for limit in limits):
                raise UserError(complaint)
            low.append(np.broadcast_to(limits[0], len(values)))
            high.append(np.broadcast_to(limits[1], len(values)))
            if not (low[-1] <= high[-1]).all():
                raise UserError(f"constraints[{index}] should have lb <= ub")
        self._low, self._high = np.concatenate(low), np.concatenate(high)

    def repair(self, unit: Floats) -> tuple[Floats, float]:
        """The nearest feasible point of the cube that could be found, and by how much it still fails."""
        violation = self._violation(unit)
        if 0 < violation < math.inf and len(self._movable):
            moved = self._projected(unit)
            if (remaining := self._violation(moved)) < violation:
                unit, violation = moved, remaining
        return unit, violation if violation > _TOLERANCE else 0.0

    def _first(self) -> Floats:
        start = self._domain.start
        return np.full(len(self._domain.searched), 0.5) if start is None else start

    def _each(self, unit: Floats) -> list[Floats]:
        x = self._domain.place(unit[None])[0]
        complaint = "a constraint should return numbers"
        return [numbers(one.function(x.copy()), complaint).ravel() for one in self._constraints]

    def _values(self, unit: Floats) -> Floats:
        values = np.concatenate(self._each(unit))
        if len(values) != len(self._low):
            raise UserError(f"the constraints returned {len(values)} values, and {len(self._low)} before")
        return values

    def _violation(self, unit: Floats) -> float:
        values = self._values(unit)
        if not np.isfinite(values).all():
            return math.inf
        return float(np.maximum(self._low - values, values - self._high).max(initial=0))

    def _projected(self, unit: Floats) -> Floats:
        start, equal = unit[self._movable], self._low == self._high
        above, below = np.isfinite(self._low) & ~equal, np.isfinite(self._high) & ~equal

        def whole(moved: Floats) -> Floats:
            point = unit.copy()
            point[self._movable] = moved.clip(0, 1)
            return point

        def inequalities(moved: Floats) -> Floats:
            values = self._values(whole(moved))
            return np.concatenate([(values - self._low)[above], (self._high - values)[below]])

        def equalities(moved: Floats) -> Floats:
            return np.asarray((self._values(whole(moved)) - self._low)[equal])

        kinds = [("ineq", inequalities, above | below), ("eq", equalities, equal)]
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            found = optimize.minimize(
                lambda moved: (float((moved - start) @ (moved - start)) / 2, moved - start),
                start,
                jac=True,
                method="SLSQP",
                bounds=optimize.Bounds(0, 1),
                constraints=[{"type": kind, "fun": fun} for kind, fun, used in kinds if used.any()],
                options={"ftol": 1e-12, "maxiter": 30},
            )
        return whole(found.x) if np.isfinite(found.x).all() else unit


def _parsed(given: Any, index: int, dim: int) -> _Constraint:
    if isinstance(given, optimize.NonlinearConstraint) and callable(given.fun):
        return _Constraint(given.fun, given.lb, given.ub)
    if isinstance(given, optimize.LinearConstraint):
        if given.A.shape[1] != dim:
            raise UserError(f"constraints[{index}] has {given.A.shape[1]} columns for {dim} variables")
        return _Constraint(given.A.dot, given.lb, given.ub)
    if isinstance(given, optimize.Bounds):
        return _Constraint(np.asarray, given.lb, given.ub)
    if isinstance(given, Mapping) and given.get("type") in ("eq", "ineq") and callable(given.get("fun")):
        high = 0 if given["type"] == "eq" else math.inf
        return _Constraint(lambda x: given["fun"](x, *given.get("args", ())), 0, high)
    raise UserError(
        f"constraints[{index}] should be SciPy's LinearConstraint, NonlinearConstraint or Bounds, or a dict "
        f"with 'type' ('eq' or 'ineq') and 'fun', not {given!r:.60}"
    )
