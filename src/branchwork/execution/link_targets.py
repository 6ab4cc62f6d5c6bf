"""Putting into a checkpoint what its links point to, where that is the work of the stage or of a parent."""

import ctypes
import os
import shutil
import struct
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from branchwork.reads.places import is_private
from branchwork.store.trees import links_leading_out, scan_folder

_WORK = ("checkpoint", "resume", "artifacts", "parents", "proposal")
_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _STATX_BTIME = -100, 0x100, 0x800
_STATX = struct.Struct("I76xqI164x")
"""Of `struct statx` in statx(2): the mask, and the seconds and nanoseconds of the file's creation."""


@dataclass(frozen=True)
class LinkTargets:
    """All paths are free of links."""

    root: Path
    """The stage's scratch folder."""
    began_ns: int | None
    """When the stage began. If None, only the folders in `root` that hold work are trusted to it."""
    given: Sequence[Path]
    """Places that are never its work, however new they are."""

    def keep(self) -> None:
        """Replace each link to the stage's work by a copy. After a full disk, call this again."""
        checkpoint = self.root / "checkpoint"
        for path in links_leading_out(scan_folder(checkpoint)):
            self._keep(checkpoint / path, [checkpoint])

    def _keep(self, link: Path, above: list[Path]) -> None:
        """`above` are the folders that are being copied, which a link must not lead back to."""
        target, draft = Path(os.path.realpath(link)), self.root / "link-target"
        if not (os.path.isfile(target) or os.path.isdir(target)):  # noqa: PTH112, PTH113 (never raise)
            return
        if any(folder.is_relative_to(target) for folder in above) or not self._is_work(target):
            named = link.parent / link.readlink()
            by_scratch = any(Path(os.path.realpath(folder)) == self.root for folder in named.parents)
            if by_scratch and not target.is_relative_to(self.root):  # that way to it is about to go
                link.unlink()
                link.symlink_to(target)
        elif target.is_file():
            shutil.copy2(target, draft)
            draft.replace(link)
        else:
            children = list(target.iterdir())
            link.unlink()
            link.mkdir()
            for child in children:
                (link / child.name).symlink_to(child)
            for child in children:
                self._keep(link / child.name, [*above, target])
            shutil.copystat(target, link)

    def _is_work(self, target: Path) -> bool:
        if any(target.is_relative_to(self.root / name) for name in _WORK):
            return True
        if any(target.is_relative_to(place) for place in (*self.given, Path("/proc"), Path("/sys"))):
            return False
        if self.began_ns is None or is_private(target.name):
            return False
        if _created_ns(target) >= self.began_ns:
            return True
        # Each experiment may save over the last one's file or folder. A data set that gains a file stays.
        below = (Path(top, name) for top, _, names in os.walk(target) for name in names)
        is_written = False
        for file in below if target.is_dir() else [target]:
            status = file.lstat()
            is_rewritten = self.began_ns <= status.st_mtime_ns <= status.st_ctime_ns and _is_model(file)
            if not (is_written := is_rewritten or _created_ns(file) >= self.began_ns):
                break
        return is_written


def _is_model(file: Path) -> bool:
    """The times of an older file do not tell whether it was saved anew, or only touched or added to."""
    suffixes = (".pt", ".pth", ".ckpt", ".safetensors", ".bin", ".keras", ".onnx", ".pkl", ".joblib", ".ubj")
    return file.suffix in suffixes or any(word in file.name for word in ("model", "weights", "checkpoint"))


def _created_ns(path: Path) -> int:
    """Where the file system does not keep that time, when it was last written."""
    status = path.lstat()
    if sys.platform != "linux":
        return int(getattr(status, "st_birthtime", status.st_mtime) * 1e9)
    answer = ctypes.create_string_buffer(_STATX.size)
    ctypes.CDLL(None).statx(_AT_FDCWD, os.fsencode(path), _AT_SYMLINK_NOFOLLOW, _STATX_BTIME, answer)
    mask, seconds, nanoseconds = _STATX.unpack(answer.raw)
    if mask & _STATX_BTIME:
        return int(seconds * 10**9 + nanoseconds)
    return 0 if path.is_dir() else status.st_mtime_ns
