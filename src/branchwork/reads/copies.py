"""Seeing which files of a script's private copy were read, by any program, from their access times."""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from branchwork.reads.startup import _branchwork_tracer as tracer
from branchwork.reads.trace import TRACE_FILE, stamp_of

_FILE = "reads.copy.json"
_LONG_AGO = 10**9


@dataclass
class Copy:
    """Its files and folders go by their paths from `folder`."""

    folder: str
    stamps: dict[str, str]
    """The size and time of each file, which are also those of its original."""
    inodes: dict[str, int]
    """Of the files and the folders."""
    shows_reads: bool
    """False on a disk that keeps no access times."""
    accessed: list[str] | None = None
    changed: list[str] = field(default_factory=list)
    """Files that were altered, and files that are new."""

    def look(self) -> None:
        """Fill `accessed` and `changed`. A file that is gone or replaced, as by `sed -i`, counts as read."""
        self.accessed = []
        for name, inode in self.inodes.items():
            try:
                status = os.stat(f"{self.folder}/{name}")
                if status.st_ino == inode and status.st_atime_ns == _LONG_AGO and self.shows_reads:
                    continue
            except OSError:
                pass
            self.accessed.append(name)
        for top, _, names in os.walk(self.folder):
            for path in (f"{top}/{name}" for name in names if not top.endswith("__pycache__")):
                name = path[len(self.folder) + 1 :]
                with suppress(OSError):
                    if not os.path.islink(path) and stamp_of(os.stat(path)) != self.stamps.get(name):
                        self.changed.append(name)

    def save(self, root: Path) -> None:
        (draft := root / f"{_FILE}.new").write_text(json.dumps(asdict(self)))
        draft.replace(root / _FILE)


def begin_copy(root: Path, folder: Path, copied: Iterable[Path]) -> Copy:
    """Say that the stage whose scratch folder is `root` runs in `folder`, to which `copied` were just added.

    What this process has read so far is forgotten, since that was only to make the copy.
    """
    tracer.stop()
    (trace := root / TRACE_FILE).write_bytes(b"\0")
    os.utime(trace, ns=(_LONG_AGO, trace.stat().st_mtime_ns))
    trace.read_bytes()
    copy = Copy(os.path.realpath(folder), {}, {}, shows_reads=trace.stat().st_atime_ns != _LONG_AGO)
    for path in copied:
        if path.exists():
            name, status = str(path.relative_to(folder)), path.stat()
            if not path.is_symlink():  # a link keeps its target's times, and so counts as read
                os.utime(path, ns=(_LONG_AGO, status.st_mtime_ns))
            copy.inodes[name] = status.st_ino
            if path.is_file():
                copy.stamps[name] = stamp_of(status)
    copy.save(root)
    return copy


def load_copy(root: Path) -> Copy | None:
    """The copy of a stage that has ended, if it had one."""
    if not (file := root / _FILE).exists():
        return None
    copy = Copy(**json.loads(file.read_bytes()))
    if copy.accessed is None:  # the script failed or was stopped, and so the copy is still there
        copy.look()
    return copy
