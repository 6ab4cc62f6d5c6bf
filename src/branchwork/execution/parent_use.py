"""Seeing whether a workload reads its parents' checkpoints, from the files' access times."""

import fcntl
import os
import sys
from pathlib import Path
from tempfile import TemporaryFile

_FICLONE = 0x40049409
"""The request by which Linux copies a file without reading it (ioctl_ficlone(2))."""


class ParentUse:
    def __init__(self, parents: Path) -> None:
        """Call this once the checkpoints lie in the folder `parents`, and before the workload starts."""
        folders = list(parents.iterdir())
        contents = [path for folder in folders for path in folder.rglob("*") if not path.is_symlink()]
        self._is_empty = not any(any(folder.iterdir()) for folder in folders)
        self._can_tell = _records_every_read(parents)
        for path in (*folders, *contents):
            os.utime(path, ns=(0, path.stat().st_mtime_ns))
        self._marks = {path: _mark(path) for path in (*folders, *contents)}

    def was_read(self) -> bool | None:
        """Whether anything in them was read, listed, linked or moved. None if the file system cannot say."""
        if self._is_empty:
            return False
        if any(_mark(path) != mark for path, mark in self._marks.items()):
            return True
        return False if self._can_tell else None


def _mark(path: Path) -> tuple[int, int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_atime_ns, status.st_ctime_ns, status.st_nlink


def _records_every_read(folder: Path) -> bool:
    """Not under `noatime`, and not where a copy may be a clone, as on XFS, Btrfs and macOS."""
    if sys.platform != "linux":
        return False
    with TemporaryFile(dir=folder, buffering=0) as sample, TemporaryFile(dir=folder) as copy:
        sample.write(b"sample")
        os.utime(sample.fileno(), (0, 1))
        os.pread(sample.fileno(), 1, 0)
        try:
            fcntl.ioctl(copy, _FICLONE, sample.fileno())
        except OSError:
            return os.fstat(sample.fileno()).st_atime > 0
    return False
