"""Whose fault it is when a stage fails for lack of room: its setting's, or the machine's.

The disks are measured once the stage's own files are gone. One that is still full is the machine's.
"""

import errno
import os
import re
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from branchwork.errors import DiskFull
from branchwork.execution.protocol import WorkerLost
from branchwork.execution.scratch import Scratch
from branchwork.runtime.disks import (
    free_bytes,
    is_full,
    is_nearly_full,
    is_over_quota,
    temporary_folder_is_full,
)
from branchwork.workloads.answers import STOP_RUN_FILE

_SHARED_MEMORY = Path("/dev/shm")
_NO_SPACE, _QUOTA = os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT)
_ABOUT_SHARED_MEMORY = re.compile(r"shared memory|/dev/shm|</torch_")
_PATH = re.compile(r"""(?<![\w/.])/[^\s'"<>:,]+""")
_SECONDS_FOR_OTHERS = 10


class Shortage:
    """Made before the stage starts."""

    def __init__(self, scratch: Scratch, cancelled: threading.Event) -> None:
        self._scratch, self._cancelled = scratch, cancelled
        self._had_shared_memory = not (_SHARED_MEMORY.exists() and is_nearly_full(_SHARED_MEMORY))
        self._scratch_was_full, self._freed = False, 0

    def make_room(self) -> None:
        """Remove the large files of a stage that has failed, so that its log and result can be saved."""
        root = self._scratch.root
        self._scratch_was_full |= is_full(root)
        if self._scratch_was_full or is_nearly_full(root):
            self._freed += self._scratch.clear(keep=("artifacts", "progress.jsonl", STOP_RUN_FILE))
        if is_full(root):
            self._freed += self._scratch.clear(keep=("progress.jsonl", STOP_RUN_FILE))

    def explain(self, output: str, places: Iterable[str]) -> str | None:
        """After `make_room`: how the stage ran out of room by itself, or None if it did not run out.

        Args:
            output: The end of what this attempt printed.
            places: Texts that name folders to which it may have written.

        Raises:
            DiskFull: A disk is full even without the stage's files.
            WorkerLost: Another stage had filled the temporary folder, which has room again.
        """
        root, in_memory = self._scratch.root, bool(_ABOUT_SHARED_MEMORY.search(output))
        if not (self._scratch_was_full or _NO_SPACE in output or _QUOTA in output):
            return None
        for _ in range(2 * _SECONDS_FOR_OTHERS):  # a stage that fills the disk fails too, and then frees it
            if not is_nearly_full(root) or not self._scratch.has_neighbours() or self._cancelled.wait(0.5):
                break
        if is_nearly_full(root) or is_over_quota(root):
            raise temporary_folder_is_full()
        if self._scratch_was_full:
            if self._freed < free_bytes(root) / 4:
                raise WorkerLost(f"something else filled the disk of the temporary folder {root.parent}")
            return f"it filled the disk of the temporary folder {root.parent}, which has room again"
        if not self._had_shared_memory and is_nearly_full(_SHARED_MEMORY):
            raise DiskFull(f"{_SHARED_MEMORY} is full; free some of it, and run again to go on")
        for folder in _writable_folders([output, *places]):
            if is_nearly_full(folder) or (_QUOTA in output and is_over_quota(folder)):
                raise DiskFull(f"the disk of {folder} is full; free some space, and run again to go on")
        if in_memory:
            return f"it ran out of shared memory ({_SHARED_MEMORY})"
        return "it ran out of room, and no disk is full now that it has ended"


def _writable_folders(texts: Iterable[str]) -> Iterator[Path]:
    """For each disk that an absolute path in `texts` leads to, the nearest folder that exists."""
    seen = {_SHARED_MEMORY.stat().st_dev} if _SHARED_MEMORY.exists() else set()
    for path in (Path(found) for text in texts for found in _PATH.findall(text)):
        with suppress(OSError, ValueError):
            folder = next(place for place in (path, *path.parents) if place.is_dir())
            if (disk := folder.stat().st_dev) not in seen and os.access(folder, os.W_OK):
                seen.add(disk)
                yield folder
