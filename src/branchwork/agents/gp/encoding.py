"""Points as the model sees them.

A *position* has one number from 0 to 1 for each parameter. *Features* have one column for a range, one for
each value of a choice, and, where children inherit, two for the parent's score and the child's depth.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from branchwork.agents.protocol import Parent
from branchwork.config.space import Choice, Params, Space

Array = NDArray[np.float64]


class Encoding:
    def __init__(self, space: Space, parents: Sequence[Parent]) -> None:
        """`parents` set the scale of the context's columns."""
        self.space = space
        self.owners = [
            name for name, axis in space.items() for _ in range(axis.size if isinstance(axis, Choice) else 1)
        ]
        """The parameter behind each column of the features, the context's aside."""
        self._context = np.array([(parent.score, parent.depth + 1) for parent in parents])

    def positions(self, points: Sequence[Params]) -> Array:
        rows = [[axis.to_unit(x[name]) for name, axis in self.space.items()] for x in points]
        return np.array(rows, dtype=float).reshape(len(points), len(self.space))

    def point(self, position: Array) -> Params:
        pairs = zip(self.space.items(), position.tolist(), strict=True)
        return {name: axis.from_unit(unit) for (name, axis), unit in pairs}

    def features(self, positions: Array, parents: Sequence[Parent | None]) -> Array:
        """`parents` has one for each position, or one for them all."""
        columns = []
        for axis, units in zip(self.space.values(), positions.T, strict=True):
            if isinstance(axis, Choice):
                chosen = np.minimum(units * axis.size, axis.size - 1).astype(int)
                columns.append(np.eye(axis.size)[chosen] / np.sqrt(2))  # two values lie 1 apart
            elif axis.type == "int":
                columns.append(np.array([[axis.to_unit(axis.from_unit(unit))] for unit in units.tolist()]))
            else:
                columns.append(units[:, None])
        if len(self._context):
            columns.append(np.broadcast_to(self._scaled(parents), (len(positions), 2)))
        return np.hstack(columns)

    def _scaled(self, parents: Sequence[Parent | None]) -> Array:
        """A root stands at depth 0, with the score of the shallowest parent."""
        root = self._context[self._context[:, 1].argmin(), 0], 0
        known = np.vstack([root, self._context])
        raw = np.array([(parent.score, parent.depth + 1) if parent else root for parent in parents])
        spread = np.ptp(known, axis=0)
        return np.asarray((raw - known.min(axis=0)) / np.where(spread > 0, spread, np.inf))
