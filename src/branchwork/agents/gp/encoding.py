"""Points as the model sees them.

A *position* has one number from 0 to 1 for each parameter. *Features* have one column for a range, one for
each value of a choice, and, where children inherit, two for the parent's score and the child's depth.
An inactive parameter always has the same features, so that its position makes no difference.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from branchwork.agents.protocol import Parent
from branchwork.agents.scaling import Array, bounded
from branchwork.config.space import Choice, Params, Range, Space, active, conditions, in_dependency_order
from branchwork.config.where import Where

MIDDLE = 0.5
FAR = 1000
"""Where positions and contexts are cut off, in ranges. A kernel is 0 long before that."""


class Encoding:
    """Converts between the points of one space, their positions and their features."""

    def __init__(self, space: Space, parents: Sequence[Parent]) -> None:
        """`parents` set the scale of the two columns for a parent. With none, there are no such columns."""
        self.space = space
        self.owners = [
            name for name, axis in space.items() for _ in range(axis.size if isinstance(axis, Choice) else 1)
        ]
        """The parameter behind each column of the features, apart from those for a parent."""
        self._context = bounded([(parent.score, parent.depth + 1) for parent in parents])
        axes, index = list(space.values()), {name: number for number, name in enumerate(space)}
        self._roundings = {index[name]: _rounding(axis) for name, axis in space.items() if axis.size}
        self._stepped = [number for number in self._roundings if isinstance(axes[number], Range)]
        self._is_choice = np.array([isinstance(axis, Choice) for axis in axes], dtype=bool)
        self._sizes = np.array([axis.size for axis in axes if isinstance(axis, Choice)], dtype=int)
        self._first_columns = np.array([self.owners.index(name) for name in space], dtype=int)
        self._conditions = [
            (index[name], index[other], np.array([space[other].to_unit(value) for value in values]))
            for name in in_dependency_order(space)
            for other, values in conditions(space, name)
        ]
        """A parameter, one that it depends on, and the positions of the latter at which it is active."""

    def positions(self, points: Sequence[Params]) -> Array:
        """A row for each point. A value outside a range that has been narrowed lies below 0 or above 1."""
        rows = [
            [axis.to_unit(x[name]) if name in x else MIDDLE for name, axis in self.space.items()]
            for x in points
        ]
        return np.asarray(np.clip(rows, -FAR, FAR), dtype=float).reshape(len(points), len(self.space))

    def point(self, position: Array) -> Params:
        """The point at a position, without its inactive parameters."""
        pairs = zip(self.space.items(), position.tolist(), strict=True)
        return active(self.space, {name: axis.from_unit(unit) for (name, axis), unit in pairs})

    def allowed(self, positions: Array, where: Where) -> Array:
        """Those of the positions whose points `where` allows."""
        if not where:
            return positions
        return positions.compress([where.allows(self.point(each)) for each in positions], axis=0)

    def rounded(self, positions: Array) -> Array:
        """The positions of the nearest points of the space."""
        positions = positions.clip(0, 1)
        for number in self._stepped:
            positions[:, number] = self._roundings[number](positions[:, number])
        return positions

    def features(self, positions: Array, parents: Sequence[Parent | None]) -> Array:
        """A row for each position. `parents` has one for each position, or one for them all."""
        used, is_choice = self.active(positions), self._is_choice
        features = np.zeros((len(positions), len(self.owners)))
        features[:, self._first_columns] = np.where(used, positions, MIDDLE) * ~is_choice
        if len(self._sizes):
            chosen = np.minimum(positions[:, is_choice] * self._sizes, self._sizes - 1).astype(int)
            rows, columns = np.arange(len(positions))[:, None], self._first_columns[is_choice] + chosen
            features[rows, columns] = used[:, is_choice] / math.sqrt(2)  # two choices are then 1 apart
        if len(self._context):
            return np.hstack([features, np.broadcast_to(self._scaled(parents), (len(positions), 2))])
        return features

    def distinct(self, positions: Array) -> Iterator[Array]:
        """The positions in order, without those that stand for the same point as an earlier one."""
        yield from positions[:1]  # usually no more is wanted
        keys = [row.tobytes() for row in self.features(positions, [None])]
        seen = set(keys[:1])
        for position, key in zip(positions, keys, strict=True):
            if key not in seen:
                seen.add(key)
                yield position

    def active(self, positions: Array) -> NDArray[np.bool_]:
        """Whether each parameter is active at each position."""
        used = np.ones(positions.shape, dtype=bool)
        for number, other, wanted in self._conditions:
            matches = np.abs(self._roundings[other](positions[:, other]) - wanted[:, None]) < 1e-12
            used[:, number] &= used[:, other] & matches.any(axis=0)
        return used

    def _scaled(self, parents: Sequence[Parent | None]) -> Array:
        """The two columns for a parent. A root has depth 0, and the score of the shallowest parent."""
        root = self._context[self._context[:, 1].argmin(), 0], 0
        known = np.vstack([root, self._context])
        raw = bounded([(parent.score, parent.depth + 1) if parent else root for parent in parents])
        spread = np.ptp(known, axis=0)
        offset = np.clip(raw - known.min(axis=0), -FAR * spread, FAR * spread)
        return np.asarray(offset / np.where(spread > 0, spread, np.inf))


def _rounding(axis: Range | Choice) -> Callable[[Array], Array]:
    """For a parameter with a finite number of values: the function from positions to those of its values."""
    size = float(min(axis.size or 0, 2**52))
    if not (isinstance(axis, Range) and axis.log):
        return lambda units: (np.minimum(np.floor(units * size), size - 1) + 0.5) / size
    if size < 2**52 and 1e-100 < 1.5 * axis.low < axis.high < 1e100:
        return partial(_rounded_on_log_scale, axis, axis.to_unit(axis.low), axis.to_unit(axis.high))
    # Floats are too coarse for this range, so each value takes the range's own exact, slower arithmetic.
    return lambda units: np.array([axis.to_unit(axis.from_unit(unit)) for unit in units.tolist()])


def _rounded_on_log_scale(axis: Range, at_low: float, at_high: float, units: Array) -> Array:
    """`at_low` and `at_high` are the positions of the range's bounds."""
    low, step, last = float(axis.low), axis.step or 1, (axis.size or 0) - 1
    slope = math.log(axis.high / low) / (at_high - at_low)
    values = low * np.exp((np.clip(units, 0, at_high) - at_low) * slope)
    steps = np.clip(np.rint((values - low) / step), 0, last)
    return np.asarray(at_low + np.log1p(steps * (step / low)) / slope)
