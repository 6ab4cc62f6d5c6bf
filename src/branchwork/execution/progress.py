"""Reading the `progress` file of a stage while the stage appends to it, in bounded memory."""

import json
import math
import time
from bisect import bisect_left
from collections.abc import Collection
from pathlib import Path

from branchwork.store.progress import Curve, Curves, add_point, drop_from

_LONGEST_LINE = 2**16


class ProgressReader:
    """Each line is a JSON object of numbers. Without `step`, a value is the next point of its curve.

    A null takes back its curve's points from that step on.
    """

    def __init__(self, file: Path, earlier: Curves, watched: Collection[str] = ()) -> None:
        """`earlier` are the curves that this attempt continues. The `watched` names are never left out."""
        self.curves, self._file, self._position, self._watched = earlier, file, 0, watched
        self.skipped: str | None = None
        """The first line that was not a JSON object."""
        self.times: Curves = {}
        """For each curve that is reported without steps: when it had reached some of its points."""
        self.first_steps: dict[str, float] = {}
        """The lowest step that this attempt has reported, of each curve."""
        self._began = time.time()
        self._earlier_ends = {name: next(reversed(curve)) for name, curve in earlier.items() if curve}
        """Of the curves that this attempt has yet to add to."""

    def read(self, *, ended: bool = False) -> bool:
        """Take in the new lines, and say whether there were any. Until `ended`, a line needs its line end."""
        start, counted = self._position, set[str]()
        if self._file.is_file() and self._file.stat().st_size > start:
            with self._file.open("rb") as stream:
                stream.seek(start)
                while line := stream.readline(_LONGEST_LINE):
                    if not (ended or line.endswith(b"\n") or len(line) == _LONGEST_LINE):
                        break
                    self._position += len(line)
                    counted.update(self._take(line))
        for name in counted & self.curves.keys():
            add_point(
                self.times, next(reversed(self.curves[name])), {name: self._file.stat().st_mtime}, [name]
            )
        return self._position > start

    def _take(self, line: bytes) -> list[str]:
        """Returns the names of the curves that got a point with no step."""
        try:
            fields = json.loads(line)
            numbers = {k: float(v) for k, v in fields.items() if isinstance(v, int | float)}
        except (ValueError, AttributeError, OverflowError, RecursionError):
            self.skipped = self.skipped or line.decode(errors="replace").strip()[:100]
            return []
        step = numbers.pop("step", math.nan)
        for name in fields.keys() & self.curves.keys():
            if fields[name] is None:
                drop_from(self.curves, name, step)
        ends = {name: self._earlier_ends.pop(name) for name in numbers if name in self._earlier_ends}
        for name, end in self._earlier_ends.items():
            # A curve that had come further counts other steps, such as batches and not epochs.
            if end <= max(ends.values(), default=-math.inf):
                drop_from(self.curves, name, step)
        add_point(self.curves, step, numbers, self._watched)
        for name in numbers.keys() & self.curves.keys():
            newest = next(reversed(self.curves[name]))
            self.first_steps[name] = min(newest, self.first_steps.get(name, newest))
        counted = [] if math.isfinite(step) else [name for name in numbers if name in self.curves]
        for name in counted:
            self.times.setdefault(name, {next(reversed(self.curves[name])) - 1: self._began})
        return counted


def as_of_checkpoint(curves: Curves, times: Curves, saved_at: float | None) -> Curves:
    """The part of an interrupted attempt's curves that the next attempt continues.

    Args:
        curves: All that it had reported.
        times: Its `ProgressReader.times`. A curve with steps needs none, since a repeated step replaces.
        saved_at: When it last wrote to `resume`. None if that is empty, so that training starts over.
    """
    if saved_at is None:
        return {}
    kept = {name: dict(curve) for name, curve in curves.items()}
    for name, reached in times.items():
        drop_from(kept, name, _nearest_step(reached, saved_at) + 1)
    return kept


def _nearest_step(reached: Curve, moment: float) -> float:
    """A stage may report just before it saves or just after, so the nearest point is the checkpoint's."""
    steps, moments = list(reached), [each or 0.0 for each in reached.values()]
    after = bisect_left(moments, moment)
    if after in (0, len(steps)):
        return steps[-1 if after else 0]
    share = (moment - moments[after - 1]) / (moments[after] - moments[after - 1])
    return steps[after - 1] + round(share * (steps[after] - steps[after - 1]))
