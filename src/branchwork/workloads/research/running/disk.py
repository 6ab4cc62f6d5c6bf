"""How much one run has written."""

import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

_BLOCK = 4096
"""The least that a file or folder counts for, so that empty ones cannot be made without end."""
_MOUNT_POINTS = 2**16
"""Allowed beyond the limit, for the empty folders on which the sandbox mounts what it shows."""


def entries_below(folder: Path) -> Iterator[tuple[str, os.stat_result]]:
    """The path and status of all that a run has left in `folder`, which is made readable. Follows no link.

    Raises:
        OSError: A path is too long.
    """
    waiting = [str(folder)]
    while waiting:
        with suppress(FileNotFoundError, NotADirectoryError):  # the run may still be at work
            if not os.access(top := waiting.pop(), os.R_OK | os.X_OK):
                Path(top).chmod(0o700)
            for entry in list(os.scandir(top)):
                with suppress(FileNotFoundError):
                    yield entry.path, (status := entry.stat(follow_symlinks=False))
                    if stat.S_ISDIR(status.st_mode):
                        waiting.append(entry.path)


class DiskUse:
    """The growth of some files and folders since this was built. Deleting an older file gains no room."""

    def __init__(self, places: Sequence[Path], limit: int) -> None:
        self._places, self._limit = places, limit
        self._before = dict(self._sizes())
        self.largest_file = limit + max(self._before.values(), default=0) + 2 * _MOUNT_POINTS
        """A file of this many bytes is over the limit by itself."""

    def is_over(self, pids: Iterable[int] = ()) -> bool:
        """`pids` are the processes whose open files count too, if those have been deleted."""
        try:
            grown = sum(
                max(size - self._before.get(path, 0), 0) for path, size in dict(self._sizes()).items()
            )
        except OSError:  # what cannot be measured cannot be allowed
            return True
        return grown + self._deleted(pids) > self._limit + _MOUNT_POINTS

    def _sizes(self) -> Iterator[tuple[str, int]]:
        """A sparse file counts in full, since a copy of it would."""
        for place in self._places:
            found = [(str(place), place.stat())] if place.is_file() else entries_below(place)
            for path, status in found:
                yield path, max(status.st_size, status.st_blocks * 512, _BLOCK)

    def _deleted(self, pids: Iterable[int]) -> int:
        sizes = {}
        for pid in pids:
            with suppress(OSError):
                for handle in Path(f"/proc/{pid}/fd").iterdir():
                    with suppress(OSError):
                        status = handle.stat()
                        if stat.S_ISREG(status.st_mode) and not status.st_nlink:
                            sizes[status.st_dev, status.st_ino] = status.st_blocks * 512
        return sum(sizes.values())
