"""The bookkeeping that the built-in proposing agents share."""

import random
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, product

from pydantic import validate_call

from branchwork.agents.protocol import (
    NO_CONTEXT,
    Context,
    Document,
    Observation,
    Pending,
    identity,
    score_or_none,
)
from branchwork.config.campaign import Goal
from branchwork.config.space import Choice, Params, Space, check_params
from branchwork.runtime.seeds import derive_seed

DRAWS = 16
"""Random draws that may all be repeats before a finite space is searched in order."""


class Proposer(ABC):
    """A proposal depends on the seed, the observations and the points in flight, and on nothing else.

    So an agent that is told the same history again carries on exactly as the first would have.
    """

    @validate_call
    def __init__(self, space: Space, *, seed: int = 0, goal: Goal = "maximize") -> None:
        self._space, self._seed = space, seed
        self._sign = 1.0 if goal == "maximize" else -1.0
        self._told: list[Observation] = []
        self._pending: list[Pending] = []
        self._tried: set[str] = set()
        self._best: tuple[Params, float] | None = None
        self._failures = 0

    def tell(self, x: Params, y: float | None, context: Context = NO_CONTEXT) -> Document:
        x, y = check_params(self._space, x), score_or_none(y)
        self._told.append(Observation(x, y, context))
        self._tried.add(identity(x, context.parent))
        if (landed := Pending(x=x, parent=context.parent)) in self._pending:
            self._pending.remove(landed)
        if y is None:
            self._failures += 1
        elif self._best is None or self._sign * y > self._sign * self._best[1]:
            self._best = x, y
        return {"x": dict(x), "y": y, "known": len(self._told)}

    def ask(self, n: int = 1, context: Context = NO_CONTEXT) -> tuple[list[Document], list[Params]]:
        if context.pending is not None:
            self._pending = list(context.pending)
        documents: list[Document] = []
        points: list[Params] = []
        while len(points) < n and (proposed := self._propose(context)):
            x, state = proposed
            self._pending.append(Pending(x=x, parent=context.parent))
            documents.append({"x": dict(x), "acquisition": None, **self._extent(), **state})
            points.append(dict(x))
        return documents, points

    def report(self) -> Document:
        """`x` and `y` are the best observation."""
        x, y = self._best or (None, None)
        return {"x": x and dict(x), "y": y, **self._extent(), "failures": self._failures}

    @abstractmethod
    def _propose(self, context: Context) -> tuple[Params, Document] | None:
        """One point, and the state of the model that chose it."""

    @property
    def _number(self) -> int:
        """How many points came before the next one."""
        return len(self._told) + len(self._pending)

    def _extent(self) -> Document:
        return {"last": self._told[-1].context.id if self._told else None, "known": len(self._told)}

    def _point(self, units: Iterable[float], context: Context) -> Params:
        """The point at a position in the unit cube."""
        pairs = zip(self._space.items(), units, strict=True)
        return {name: dimension.from_unit(float(unit)) for (name, dimension), unit in pairs} | context.fixed

    def _draws(self, context: Context) -> Iterator[Params]:
        generator = random.Random(derive_seed(self._seed, "draw", self._number))
        while True:
            yield self._point([generator.random() for _ in self._space], context)

    def _untried(self, preferred: Iterable[Params], context: Context) -> Params:
        """The first of `preferred` that repeats nothing, or any such point. Failing that, the first."""
        in_flight = {identity(pending.x, pending.parent) for pending in self._pending}
        candidates = chain(preferred, islice(self._draws(context), DRAWS), self._every_point(context))
        first = next(candidates)
        for x in chain([first], candidates):
            if (key := identity(x, context.parent)) not in self._tried and key not in in_flight:
                return x
        return first

    def _every_point(self, context: Context) -> Iterator[Params]:
        """Nothing, if the space is a continuum."""
        axes: list[Iterable[object]] = []
        for name, dimension in self._space.items():
            if name in context.fixed:
                axes.append([context.fixed[name]])
            elif isinstance(dimension, Choice):
                axes.append(dimension.choices)
            elif dimension.type == "int":
                axes.append(range(int(dimension.low), int(dimension.high) + 1)[: self._number + 1])
            else:
                return
        yield from points_of(list(self._space), axes)


def points_of(names: Sequence[str], axes: Sequence[Iterable[object]]) -> Iterator[Params]:
    """The grid of `axes`, the last varying fastest."""
    return (dict(zip(names, values, strict=True)) for values in product(*axes))  # type: ignore[arg-type]
