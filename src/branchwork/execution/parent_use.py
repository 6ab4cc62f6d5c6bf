"""Seeing whether a workload uses its parents' checkpoints."""

from contextlib import ExitStack
from pathlib import Path

from branchwork.reads.places import is_skipped_folder
from branchwork.reads.watch import watching


class ParentUse:
    """Reading, listing or cloning opens a file. A hard link or a move does not, and changes its status."""

    def __init__(self, parents: Path) -> None:
        """Call this once the checkpoints lie in the folder `parents`, and before the workload starts."""
        paths = sorted(parents.rglob("*"), reverse=True)
        self._is_empty = all(path.parent == parents for path in paths)
        self._marks = {path: _mark(path) for path in paths}
        # A watch leaves out hidden folders, so they get their own. Inner ones come first, as each is listed.
        hidden = [p for p in paths if p.is_dir() and not p.is_symlink() and is_skipped_folder(str(p))]
        self._watches = ExitStack()
        watched = [] if self._is_empty else [*hidden, parents]
        self._opens = [self._watches.enter_context(watching(str(folder), "")) for folder in watched]

    def close(self) -> None:
        self._watches.close()

    def was_read(self) -> bool | None:
        """Stop watching, and say whether anything was read, listed, linked or moved. None if unknown."""
        self.close()
        if self._is_empty:
            return False
        if any(each.read or each.still_open or each.listed or each.written for each in self._opens):
            return True
        if any(_mark(path) != mark for path, mark in self._marks.items()):
            return True
        return False if all(each.is_complete for each in self._opens) else None


def _mark(path: Path) -> tuple[int, int] | None:
    try:
        status = path.lstat()
    except OSError:
        return None
    return status.st_ctime_ns, status.st_nlink
