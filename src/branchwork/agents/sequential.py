"""The `sequential` agent: a given list of points, or a grid."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from pydantic import JsonValue, validate_call

from branchwork.agents.proposer import Proposer, points_of
from branchwork.agents.protocol import Context, Document, identity
from branchwork.config.campaign import Goal
from branchwork.config.space import Choice, Params, Range, Space, check_params
from branchwork.errors import UserError, suggestion

_MOST_VALUES = 10_000

logger = logging.getLogger(__name__)


class Sequential(Proposer):
    """Proposes each of `points` once, or each combination of `grid`, and then no more.

    `grid` gives the values of some parameters. Choices and integers that it leaves out take all of theirs.
    """

    @validate_call
    def __init__(
        self,
        space: Space,
        *,
        seed: int = 0,
        goal: Goal = "maximize",
        points: Sequence[Params] | None = None,
        grid: dict[str, list[JsonValue]] | None = None,
    ) -> None:
        super().__init__(space, seed=seed, goal=goal)
        if points is not None and grid is not None:
            raise UserError("give either points or grid")
        self._points = None if points is None else _checked_points(space, points)
        self._axes = _axes(space, grid or {}) if points is None else {}
        self._warned = False

    def _propose(self, context: Context) -> tuple[Params, Document] | None:
        """A point with the trace's fixed values if one is left, or else one with those put in its place."""
        done = Counter(identity(x) for x in [o.x for o in self._told] + [p.x for p in self._pending])
        altered, left = None, 0
        for position, x in enumerate(self._sequence()):
            if done[key := identity(x)]:
                done[key] -= 1
                continue
            if x | context.fixed == x:
                return x, {"position": position}
            left += 1
            if self._points and altered is None and identity(x | context.fixed) not in done:
                altered = x | context.fixed, {"position": position}
        if left and not altered and not self._warned:
            logger.warning(
                "sequential has no point for the trace with %s, and %d for others", context.fixed, left
            )
            self._warned = True
        return altered

    def _sequence(self) -> Iterator[Params]:
        if self._points is not None:
            return iter(self._points)
        grid = points_of(list(self._axes), list(self._axes.values()))
        return ({name: x[name] for name in self._space} for x in grid)


def _checked_points(space: Space, points: Sequence[Params]) -> list[Params]:
    if not points:
        raise UserError("points is empty")
    checked = []
    for number, x in enumerate(points, 1):
        try:
            checked.append(check_params(space, x))
        except UserError as error:
            raise UserError(f"point {number}: {error}") from None
    return checked


def _axes(space: Space, grid: dict[str, list[JsonValue]]) -> dict[str, Iterable[JsonValue]]:
    """The `per: trace` parameters come last and vary fastest, so that the roots differ in them."""
    if unknown := [name for name in grid if name not in space]:
        raise UserError(f"grid: {unknown[0]!r} is not in the space; {suggestion(unknown[0], space)}")
    axes = {}
    for name in sorted(space, key=lambda name: space[name].per == "trace"):
        try:
            axes[name] = _values(space[name], grid.get(name))
        except UserError as error:
            raise UserError(f"grid: {name}: {error}") from None
    return axes


def _values(axis: Range | Choice, given: list[JsonValue] | None) -> Iterable[JsonValue]:
    if given:
        return [axis.check(value) for value in given]
    if given is None and isinstance(axis, Choice):
        return axis.choices
    if given is None and isinstance(axis, Range) and axis.size and axis.size <= _MOST_VALUES:
        return range(int(axis.low), int(axis.high) + 1)
    raise UserError("list the values to try")
