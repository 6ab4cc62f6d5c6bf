"""Points as the model sees them.

A *position* has one number from 0 to 1 for each parameter. *Features* have one column for a range, one for
each value of a choice, and, where children inherit, two for the parent's score and the child's depth.
An inactive parameter always has the same features, so that its position makes no difference.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from branchwork.agents.protocol import Parent
from branchwork.agents.scaling import Array, bounded
from branchwork.config.space import Choice, Params, Range, Space, active, conditions, in_dependency_order

MIDDLE = 0.5
FAR = 1000
"""Where positions and contexts are cut off, in ranges. A kernel is 0 long before that."""


class Encoding:
    def __init__(self, space: Space, parents: Sequence[Parent]) -> None:
        """`parents` set the scale of the context's columns."""
        self.space = space
        self.owners = [
            name for name, axis in space.items() for _ in range(axis.size if isinstance(axis, Choice) else 1)
        ]
        """The parameter behind each column of the features, the context's aside."""
        self._context = bounded([(parent.score, parent.depth + 1) for parent in parents])

    def positions(self, points: Sequence[Params]) -> Array:
        """A value outside a range that has been narrowed lies below 0 or above 1."""
        rows = [
            [axis.to_unit(x[name]) if name in x else MIDDLE for name, axis in self.space.items()]
            for x in points
        ]
        return np.asarray(np.clip(rows, -FAR, FAR), dtype=float).reshape(len(points), len(self.space))

    def point(self, position: Array) -> Params:
        pairs = zip(self.space.items(), position.tolist(), strict=True)
        return active(self.space, {name: axis.from_unit(unit) for (name, axis), unit in pairs})

    def rounded(self, positions: Array) -> Array:
        """The positions of the nearest points of the space."""
        positions = np.clip(positions, 0, 1)
        for axis, units in zip(self.space.values(), positions.T, strict=True):
            if isinstance(axis, Range) and axis.size:
                units[:] = _rounded(axis, units)
        return positions

    def features(self, positions: Array, parents: Sequence[Parent | None]) -> Array:
        """`parents` has one for each position, or one for them all."""
        columns, used = [], self._active(positions)
        for (name, axis), units in zip(self.space.items(), positions.T, strict=True):
            if isinstance(axis, Choice):
                chosen = np.minimum(units * axis.size, axis.size - 1).astype(int)
                columns.append(np.eye(axis.size)[chosen] * used[name][:, None] / np.sqrt(2))  # 1 apart
            else:
                columns.append(np.where(used[name], units, MIDDLE)[:, None])
        if len(self._context):
            columns.append(np.broadcast_to(self._scaled(parents), (len(positions), 2)))
        return np.hstack(columns)

    def _active(self, positions: Array) -> dict[str, NDArray[np.bool_]]:
        units = dict(zip(self.space, positions.T, strict=True))
        used = {name: np.ones(len(positions), dtype=bool) for name in self.space}
        for name in in_dependency_order(self.space):
            for other, values in conditions(self.space, name):
                axis = self.space[other]
                wanted = np.array([axis.to_unit(value) for value in values])
                matches = np.abs(_rounded(axis, units[other])[:, None] - wanted) < 1e-12
                used[name] &= used[other] & matches.any(axis=1)
        return used

    def _scaled(self, parents: Sequence[Parent | None]) -> Array:
        """A root stands at depth 0, with the score of the shallowest parent."""
        root = self._context[self._context[:, 1].argmin(), 0], 0
        known = np.vstack([root, self._context])
        raw = bounded([(parent.score, parent.depth + 1) if parent else root for parent in parents])
        spread = np.ptp(known, axis=0)
        offset = np.clip(raw - known.min(axis=0), -FAR * spread, FAR * spread)
        return np.asarray(offset / np.where(spread > 0, spread, np.inf))


def _rounded(axis: Range | Choice, units: Array) -> Array:
    """For a parameter with a finite number of values."""
    if isinstance(axis, Range) and axis.log:
        return np.array([axis.to_unit(axis.from_unit(unit)) for unit in units.tolist()])
    size = float(min(axis.size or 0, 2**52))
    return np.asarray((np.minimum(np.floor(units * size), size - 1) + 0.5) / size)
