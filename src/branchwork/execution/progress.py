"""Reading the `progress` file of a step while the step appends to it, in bounded memory."""

import json
import math
from pathlib import Path

from branchwork.store.progress import Curves, add_point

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
        add_point(self.curves, numbers.pop("step", math.nan), numbers)
