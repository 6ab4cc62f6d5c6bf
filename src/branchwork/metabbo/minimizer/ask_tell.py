"""Minimising a function that is evaluated elsewhere."""

import math
from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from branchwork.errors import UserError
from branchwork.metabbo.arguments import number, numbers, whole
from branchwork.metabbo.learned.pilot.search import PilotSearch
from branchwork.metabbo.minimizer.domain import Domain
from branchwork.metabbo.minimizer.engines import Engine, TensorEngine, resolve
from branchwork.metabbo.minimizer.result import FAILED, EvaluationLog, Minimum
from branchwork.metabbo.outcomes import Floats

if TYPE_CHECKING:
    from branchwork.metabbo.optimizers.protocol import Optimizer

_INFEASIBLE = 1e100  # times one more than its violation is what the optimizer is told of an infeasible point
_MOST_SKIPPED = 20  # points for each evaluation, so that a search ends even when nothing new is left to try


class Minimizer:
    """`minimize` turned inside out: `ask` for points, evaluate them anywhere, and `tell` their values.

    The arguments mean what they do for `minimize`. It can be pickled between any two calls, if the
    constraints can. Loading replays its history, so it needs the same versions and kind of processor.

    Raises:
        UserError: if an argument is wrong.
    """

    def __init__(
        self,
        bounds: Iterable[Iterable[float]] | Any,
        budget: int,
        *,
        x0: Any = None,
        integrality: Any = None,
        constraints: Any = (),
        target: float | None = None,
        optimizer: "str | Optimizer[Any] | None" = None,
        seed: int = 0,
    ) -> None:
        policy, other = resolve(optimizer)
        self._domain = domain = Domain(bounds, x0, integrality, drop_fixed=policy is not None)
        self._budget, seed = whole("the budget", budget, 1), whole("seed", seed) % 2**64
        self._target = -math.inf if target is None else number(target, "target should be a number")
        if math.isnan(self._target):
            raise UserError(f"target should be a number, not {target!r}")
        self._constraints = None
        if constraints is not None and not (isinstance(constraints, list | tuple) and not constraints):
            from branchwork.metabbo.minimizer.constraints import Constraints

            self._constraints = Constraints(constraints, domain)
        self._again = partial(
            Minimizer,
            domain.given_bounds,
            self._budget,
            x0=domain.given_start,
            integrality=domain.integers.copy(),
            constraints=constraints,
            target=target,
            optimizer=optimizer,
            seed=seed,
        )
        dim = len(domain.searched)
        self._engine: Engine = (
            PilotSearch(policy, dim, self._budget, seed, domain.start, domain.grain)
            if policy
            else TensorEngine(other, dim, self._budget, seed, domain.start)
        )
        self._history = EvaluationLog(domain.dim)
        self._known: dict[bytes, float] = {}  # with integer variables, the value of each point so far
        self._waiting: list[int] = []  # the rows of the batch that have no value yet
        self._skipped, self._penalty = 0, 0.0
        self._prepare_batch()

    @property
    def done(self) -> bool:
        """Whether the budget is spent or the target is met."""
        return self._history.count >= self._budget or self._met_target()

    @property
    def result(self) -> Minimum:
        """The best point so far, and the history.

        Raises:
            UserError: if no finite value has been told.
        """
        if (found := self._minimum()) is None:
            raise UserError(f"the function was not finite at any of the {self._history.count} points tried")
        return found

    def ask(self) -> Floats:
        """The points `(n, dim)` that wait for a value. New ones come once all of these have been told.

        Raises:
            UserError: if the search is done.
        """
        if self.done:
            raise UserError(f"there is nothing more to ask: {self._status()}")
        while not self._waiting:
            if self._prepared:  # it is not, if a constraint raised in the last call
                self._engine.tell(self._for_the_optimizer())
            self._prepare_batch()
        return self._points[self._waiting]

    def tell(self, points: Any, values: Any) -> None:
        """Give the values of one point that `ask` returned, or of several, in any order.

        Args:
            points: `(dim,)` or `(n, dim)`, exactly as they were asked.
            values: one number for each. Tell NaN for an evaluation that failed.

        Raises:
            UserError: if a point is not waiting for a value or a value is no number. Nothing is recorded.
        """
        points = np.atleast_2d(numbers(points, "points should be numbers"))
        values = numbers(values, "values should be numbers").ravel()
        if points.shape != (shape := (len(values), self._domain.dim)):
            raise UserError(f"{len(values)} values need points of shape {shape}, not {points.shape}")
        places: dict[tuple[float, ...], list[int]] = {}
        for row in self._waiting:
            places.setdefault(tuple(self._points[row].tolist()), []).append(row)
        rows = []
        for point in points.tolist():
            if not (free := places.get(tuple(point))):
                raise UserError(
                    f"the point {point!r:.80} is not waiting for a value: it was told already, "
                    "or not asked, or has lost digits since"
                )
            rows.append(free.pop(0))
        self._record(rows, values)

    def __reduce__(self) -> tuple[Any, ...]:
        rows = self._history.rows
        return _replayed, (self._again, np.array(rows.x), np.array(rows.value), bool(self._waiting))

    def _record(self, rows: list[int], values: Floats) -> None:
        points = self._points[rows]
        self._history.add(points, values, self._violations[rows])
        self._values[rows] = values
        told = set(rows)
        self._waiting = [row for row in self._waiting if row not in told]
        if self._domain.has_integers:
            self._known.update(zip((point.tobytes() for point in points), values.tolist(), strict=True))

    def _prepare_batch(self) -> None:
        """Points beyond the budget are never asked, and count as failed."""
        wanted, self._prepared = self._engine.points, False
        unit, self._violations = wanted, np.zeros(len(wanted))
        if self._constraints:
            repaired, violations = zip(*map(self._constraints.repair, wanted), strict=True)
            unit, self._violations = np.array(repaired), np.array(violations)
            self._moved = np.square(unit - wanted).sum(1)
        self._points, self._values = self._domain.place(unit), np.full(len(unit), math.nan)
        rows = self._worth_evaluating() if self._domain.has_integers else range(len(unit))
        self._waiting = list(rows[: self._budget - self._history.count])
        self._prepared = True

    def _worth_evaluating(self) -> list[int]:
        """Rounding repeats points, and some cannot be made feasible. Pilot gets those free of charge."""
        rows, engine = list(range(len(self._points))), self._engine
        if not isinstance(engine, PilotSearch) or not engine.portfolio.active or engine.portfolio.noise:
            return rows
        if self._skipped > _MOST_SKIPPED * self._history.count:
            return rows
        new: dict[bytes, int] = {}
        for row in rows:
            if not self._violations[row] and (key := self._points[row].tobytes()) not in self._known:
                new.setdefault(key, row)
        self._skipped += len(rows) - len(new)
        engine.portfolio.evaluations -= len(rows) - len(new)
        return list(new.values())

    def _for_the_optimizer(self) -> Floats:
        values = self._values
        if self._domain.has_integers:
            for row in np.flatnonzero(np.isnan(values)):
                values[row] = self._known.get(self._points[row].tobytes(), math.nan)
        usable = np.isfinite(values) & (values < FAILED)
        if self._constraints:
            # A moved point ranks below the place that it was moved to, or the search would drift away.
            if not self._penalty and usable.any():
                self._penalty = float(np.ptp(values[usable]))
            infeasible = _INFEASIBLE * (1 + np.minimum(self._violations, _INFEASIBLE))
            values = np.where(self._violations > 0, infeasible, values + self._penalty * self._moved)
            usable |= self._violations > 0
        return np.where(usable, values, FAILED)

    def _met_target(self) -> bool:
        best = self._history.best
        return best is not None and not best[0] and best[1] <= self._target

    def _status(self) -> str:
        if self._met_target():
            return "the target was met"
        return "the budget is spent" if self.done else "the search is not finished"

    def _minimum(self, message: str | None = None) -> Minimum | None:
        return self._history.minimum(message or self._status())


def _replayed(again: "partial[Minimizer]", points: Floats, values: Floats, waiting: bool) -> Minimizer:
    minimizer = again()
    try:
        for point, value in zip(points, values, strict=True):
            if not minimizer._waiting:
                minimizer.ask()
            minimizer.tell(point, value)
    except UserError:
        raise UserError(
            "this Minimizer asks for other points than when it was saved; "
            "load it with the same versions, on the same kind of processor"
        ) from None
    if waiting and not minimizer.done:
        minimizer.ask()
    return minimizer
