"""The features under which an earlier campaign's model sees the points of another space."""

import math
from collections.abc import Sequence
from typing import TypeGuard

import numpy as np
from numpy.typing import NDArray
from pydantic import JsonValue

from branchwork.agents.gp.encoding import FAR, MIDDLE, Encoding
from branchwork.agents.scaling import Array
from branchwork.config.space import Choice, Params, Range, Space

CELLS = 512
"""A range is divided into this many equal parts, and all positions in one part count as the same value."""


class Cells:
    """Divides each parameter of a space into parts, so that features can be looked up in a table."""

    def __init__(self, encoding: Encoding) -> None:
        self.space, self._encoding = encoding.space, encoding
        counts = [axis.size if isinstance(axis, Choice) else CELLS for axis in self.space.values()]
        self._counts = np.array(counts, dtype=int)
        self.values = {
            name: [axis.from_unit((cell + 0.5) / count) for cell in range(count)]
            for (name, axis), count in zip(self.space.items(), counts, strict=True)
        }
        """For each parameter, the value at the middle of each part."""

    def of(self, positions: Array) -> dict[str, NDArray[np.intp]]:
        """For each parameter, the part in which each position lies, or -1 where it is inactive."""
        cells = np.clip(positions * self._counts, 0, self._counts - 1).astype(int)
        return dict(zip(self.space, np.where(self._encoding.active(positions), cells, -1).T, strict=True))


class Overlap:
    """Matches the parameters of an earlier space with those of the current one, by their names."""

    def __init__(self, cells: Cells, earlier: Space, points: Sequence[Params]) -> None:
        """`points` are those of the earlier campaign, best first."""
        self._axes = {name: _comparable(axis, cells.space.get(name)) for name, axis in earlier.items()}
        parts = {
            name: _columns(axis, [x.get(name, _ABSENT) for x in points]) for name, axis in self._axes.items()
        }
        self.features = np.hstack(list(parts.values()))
        """Those of the earlier points."""
        self._tables = {
            name: _columns(axis, [*cells.values[name], _ABSENT])
            for name, axis in self._axes.items()
            if name in cells.space
        }
        self._at_best = {name: part[:1] for name, part in parts.items()}
        self.is_informative = any(np.ptp(table[:-1], axis=0).any() for table in self._tables.values())
        """Whether the earlier campaign can tell any two points of the current space apart."""

    def features_at(self, cells: dict[str, NDArray[np.intp]]) -> Array:
        """The features of current points. A parameter that they lack has its value at the earlier best."""
        count = len(next(iter(cells.values())))
        return np.hstack(
            [
                self._tables[name][cells[name]] if name in self._tables else best.repeat(count, axis=0)
                for name, best in self._at_best.items()
            ]
        )


_ABSENT: JsonValue = math.nan


def is_number(value: object) -> TypeGuard[float]:
    """Whether `value` can lie in a range."""
    return type(value) in (int, float) and value is not _ABSENT


def _comparable(earlier: Range | Choice, current: Range | Choice | None) -> Range | Choice:
    """The earlier parameter; as a range if its choices are numbers and the current one has other values."""
    if isinstance(earlier, Range) or current is None or not all(map(is_number, earlier.choices)):
        return earlier
    numbers = np.array(earlier.choices, dtype=float)
    low, high = float(numbers.min()), float(numbers.max())
    if low == high or (isinstance(current, Choice) and all(map(earlier.contains, current.choices))):
        return earlier
    return Range(low=low, high=high, log=0 < 10 * low <= high)


def _columns(axis: Range | Choice, values: Sequence[JsonValue]) -> Array:
    """A row of features for each value. One that `axis` cannot place counts as inactive."""
    if isinstance(axis, Choice):
        known = {repr(value): value for value in values}
        chosen = {key: axis.index(value) if axis.contains(value) else -1 for key, value in known.items()}
        indices = np.array([chosen[repr(value)] for value in values])
        return np.asarray((indices[:, None] == np.arange(axis.size)) / math.sqrt(2))
    numbers = np.array([axis.low, axis.high, *(v if is_number(v) else math.nan for v in values)], dtype=float)
    with np.errstate(all="ignore"):
        numbers = np.log(np.maximum(numbers, 0)) if axis.log else numbers / 2
        units = (numbers[2:] - numbers[0]) / (numbers[1] - numbers[0])
    return np.asarray(np.nan_to_num(units, nan=MIDDLE).clip(-FAR, FAR)[:, None])
