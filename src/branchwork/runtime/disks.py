"""Full disks: telling that one is full, naming it, and waiting for room."""

import errno
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from logging import getLogger
from pathlib import Path
from tempfile import TemporaryFile, gettempdir
from typing import TypeVar

from pydantic import ByteSize

from branchwork.errors import DiskFull

T = TypeVar("T")

NO_ROOM = (errno.ENOSPC, errno.EDQUOT)
"""The error numbers of a write that found no room."""

_NEARLY_NOTHING = 64 * 1024
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 30.0


def is_full(folder: Path) -> bool:
    """Whether the disk that holds `folder` has run out of bytes or of inodes."""
    disk = os.statvfs(folder)
    no_bytes = disk.f_blocks > 0 and disk.f_bavail * disk.f_frsize < _NEARLY_NOTHING
    return no_bytes or (disk.f_files > 0 and disk.f_favail == 0)


def is_nearly_full(folder: Path) -> bool:
    """Whether that disk is full, or has less than a tenth of its size and less than 1 GB left."""
    disk = os.statvfs(folder)
    return is_full(folder) or free_bytes(folder) < min(disk.f_blocks * disk.f_frsize / 10, 1e9)


def free_bytes(folder: Path) -> int:
    disk = os.statvfs(folder)
    return disk.f_bavail * disk.f_frsize


def is_over_quota(folder: Path) -> bool:
    """Whether a small write there finds no room. Only that shows a user's quota."""
    try:
        with TemporaryFile(dir=folder, buffering=0) as file:
            file.write(bytes(_NEARLY_NOTHING))
            os.fsync(file.fileno())
    except OSError as error:
        return error.errno in NO_ROOM
    return False


def temporary_folder_is_full() -> DiskFull:
    return DiskFull(
        f"the disk of the temporary folder {gettempdir()} is full; "
        "free some space on it, or set TMPDIR to a larger disk"
    )


@contextmanager
def naming_a_full_disk(folder: Path | None = None) -> Iterator[None]:
    """For a block that writes to `folder`, or else to the temporary folder. Raises `DiskFull`."""
    try:
        yield
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        if folder is None or _disk_of(folder) == _disk_of(Path(gettempdir())):
            raise temporary_folder_is_full() from error
        raise DiskFull(f"the disk of {folder} is full") from error


def wait_for_room(write: Callable[[], T], cancelled: threading.Event | None = None) -> T:
    """Call `write` until it raises no `DiskFull`. Once `cancelled` is set, that error is passed on."""
    try:
        return write()
    except DiskFull as error:
        getLogger(__name__).warning("%s. Waiting for room; `branchwork prune` may free some", error)
    pause, cancelled = _FIRST_PAUSE, cancelled or threading.Event()
    with _WAITING.timing():
        while True:
            cancelled.wait(pause)
            try:
                return write()
            except DiskFull:
                if cancelled.is_set():
                    raise
            pause = min(1.5 * pause, _LONGEST_PAUSE)


def seconds_waited_for_room() -> float:
    """For how long any thread of this process has been in `wait_for_room`. A time budget leaves that out."""
    return _WAITING.seconds()


def spell_bytes(count: int) -> str:
    """Such as `1.5 MB`."""
    return ByteSize(count).human_readable(decimal=True, separator=" ")


def _disk_of(path: Path) -> int:
    return next(place for place in (path, *path.absolute().parents) if place.exists()).stat().st_dev


class _Stopwatch:
    """Runs while at least one thread is inside `timing`."""

    def __init__(self) -> None:
        self._lock, self._threads, self._total, self._since = threading.Lock(), 0, 0.0, 0.0

    def seconds(self) -> float:
        return self._advance(0)

    @contextmanager
    def timing(self) -> Iterator[None]:
        self._advance(+1)
        try:
            yield
        finally:
            self._advance(-1)

    def _advance(self, threads: int) -> float:
        with self._lock:
            now = time.monotonic()
            self._total += now - self._since if self._threads else 0
            self._threads, self._since = self._threads + threads, now
            return self._total


_WAITING = _Stopwatch()
