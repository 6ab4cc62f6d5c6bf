"""Reading the `progress` file of a step while the step appends to it, in bounded memory."""

import json
import math
from pathlib import Path

from branchwork.store.progress import Curve, Curves

MOST_METRICS = 100
MOST_POINTS = 2000
"""Of one curve. Past this, every other point of its later part is dropped."""
_LONGEST_LINE = 2**16


class ProgressReader:
    """Each line is a JSON object of numbers. Without `step`, a value is the next point of its curve."""

    def __init__(self, file: Path, earlier: Curves) -> None:
        """`earlier` are the curves of an interrupted attempt, which this one continues."""
        self.curves, self._file, self._position = earlier, file, 0
        self.skipped: str | None = None
        """The first line that was not a JSON object."""

    def read(self, *, ended: bool = False) -> bool:
        """Take in the new lines, and say whether there were any. Until `ended`, a line needs its line end."""
        start = self._position
        if self._file.is_file():
            with self._file.open("rb") as stream:
                stream.seek(start)
                while line := stream.readline(_LONGEST_LINE):
                    if not (ended or line.endswith(b"\n") or len(line) == _LONGEST_LINE):
                        break
                    self._position += len(line)
                    self._take(line)
        return self._position > start

    def _take(self, line: bytes) -> None:
        try:
            numbers = {k: float(v) for k, v in json.loads(line).items() if isinstance(v, int | float)}
        except (ValueError, AttributeError, OverflowError, RecursionError):
            self.skipped = self.skipped or line.decode(errors="replace").strip()[:100]
            return
        step = numbers.pop("step", math.nan)
        for name, value in numbers.items():
            if name in self.curves or len(self.curves) < MOST_METRICS:
                _extend(self.curves.setdefault(name, {}), step, value)


def _extend(curve: Curve, step: float, value: float) -> None:
    """A step that is not beyond the last replaces what follows it, as when training resumes from earlier."""
    if not math.isfinite(step):
        step = next(reversed(curve), 0) + 1
    while curve and next(reversed(curve)) >= step:
        curve.popitem()
    if len(curve) >= MOST_POINTS:
        for dropped in list(curve)[MOST_POINTS // 4 :: 2]:
            del curve[dropped]
    curve[int(step) if step == int(step) else step] = value if math.isfinite(value) else None
