"""From the lines that a script prints to learning curves, with each value at the epoch or step printed.

A run may be stopped on any point above step 0 as soon as it is written. So a value that a later one may yet
replace, such as a loss in the middle of an epoch, waits until the counter has moved on.
"""

import json
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Literal

from branchwork.workloads.script.counters import CounterReader, Counters

MOST_CURVES = 50


@dataclass
class _Series:
    """What one name has printed so far."""

    unit: Literal["line", "epoch", "step"]
    at: Counters
    value: float
    count: float
    """The last value's epoch, step or number, as the script counts."""
    offset: float = 0
    """How far the counter had come before it last started again."""
    stride: float = 1
    values: int = 1
    repeats: bool = False
    """Whether it has ever printed two values at one count."""
    waits: bool = False


class CurveWriter:
    """Counts in epochs where it can, since runs with other batch sizes take other numbers of steps."""

    def __init__(self, write: Callable[[str], object], wanted: Collection[str]) -> None:
        """`write` is given lines for a `progress` file. `wanted` names get a curve however many others do."""
        self._write, self._wanted = write, wanted
        self._counters = CounterReader()
        self._series: dict[str, _Series] = {}

    def take(self, line: str, values: Mapping[str, float]) -> None:
        """Take in a line and its new values. A line that has none may still have a counter."""
        before = self._counters.above
        own, above = self._counters.read(line, values), self._counters.above
        at = own._replace(epoch=above.epoch if own.epoch is None else own.epoch)
        if own == Counters():
            at = above
        for name, value in values.items():
            if name in self._series:
                self._add(name, at, value)
            elif name != "step" and (name in self._wanted or len(self._series) < MOST_CURVES):
                self._begin(name, at, value, is_own=own != Counters())
        if above != before:
            for name, series in self._series.items():
                moved = series.at.epoch != above.epoch or (
                    series.unit == "step" and series.count != above.step
                )
                if series.waits and series.unit != "line" and name not in values and moved:
                    self._put(name)

    def close(self) -> None:
        """Write the values that still wait."""
        for name, series in self._series.items():
            if series.waits and series.unit == "line":
                self._point(0, name, None)
            if series.waits:
                self._put(name)

    def _begin(self, name: str, at: Counters, value: float, *, is_own: bool) -> None:
        series = self._series[name] = _Series("line", at, value, 1, waits=True)
        if at.epoch is not None:
            series.unit, series.count = "epoch", self._epochs(at)
            series.waits = at.share is None and at.epoch.is_integer()
        elif at.step is not None:
            series.unit, series.count, series.waits = "step", at.step, not is_own
        else:  # it stays at step 0 if it turns out to be a figure from before training
            self._point(0, name, value)
        if not series.waits:
            self._put(name)

    def _add(self, name: str, at: Counters, value: float) -> None:
        series = self._series[name]
        if series.values == 1 and series.waits:
            if series.unit == "line" and at != Counters():
                self._begin(name, at, value, is_own=False)
                return
            if series.unit == "line":
                self._point(0, name, None)
            elif series.at.epoch == at.epoch and series.at.step is not None and at.step != series.at.step:
                series.unit, series.count = "step", series.at.step  # it is printed more than once an epoch
        if series.unit == "epoch" and series.at.share is not None and at.share is None:
            at = at._replace(share=1.0)
        count, restarts = self._next_count(series, at)
        if restarts or count != series.count:
            if series.waits:
                self._put(name)
            series.values += 1
        else:
            series.repeats = True
        if restarts:
            series.offset += series.count + (0 if count else series.stride)
        elif count > series.count:
            series.stride = count - series.count
        series.at, series.value, series.count, series.waits = at, value, count, series.repeats
        if not series.waits:
            self._put(name)

    def _next_count(self, series: _Series, at: Counters) -> tuple[float, bool]:
        """The count at a series' next value, and whether the counter has started again."""
        if series.unit == "line":
            return series.count + 1, False
        if series.unit == "epoch" and at.epoch is not None:
            restarts = at.epoch < (series.at.epoch or 0)
            return self._epochs(at) if restarts else max(self._epochs(at), series.count), restarts
        if series.unit == "step" and at.step is not None:
            return at.step, at.step < series.count or (
                at.step == series.count and at.epoch != series.at.epoch
            )
        return series.count, False

    def _epochs(self, at: Counters) -> float:
        """With a share, how many epochs are done, whether the script counts them from 0 or from 1."""
        epoch = at.epoch or 0
        if at.share is None:
            return epoch
        return round(epoch - (epoch > 0 and not self._counters.has_epoch_zero) + at.share, 9)

    def _put(self, name: str) -> None:
        series = self._series[name]
        series.waits = False
        self._point(series.offset + series.count, name, series.value)

    def _point(self, step: float, name: str, value: float | None) -> None:
        self._write(json.dumps({"step": step, name: value}) + "\n")
