"""The throwaway copy of the campaign's folder in which a candidate runs, and what is kept of it."""

import os
import shutil
import stat
from pathlib import Path

from branchwork.config.units import size_in_bytes
from branchwork.runtime.processes import SOURCE_SUFFIXES
from branchwork.workloads.research.code import Code, write_code
from branchwork.workloads.research.project import Project
from branchwork.workloads.research.running.disk import entries_below
from branchwork.workloads.research.running.limits import Crash

_MOST_COPIED = 256 * 2**20
"""Bytes of the user's files, smallest first, that are copied for each run. The others are read-only."""
_WORTH_A_MOUNT = 16 * 2**20


def kept_beside(model: Path) -> Path:
    """The place in a checkpoint for what training wrote into its working folder."""
    return model.with_name("working_folder")


class WorkingFolder:
    """Start the run in `path`, and let it read `readable`. No write there reaches a file of the user's."""

    def __init__(
        self,
        project: Project,
        code: Code,
        scratch: Path,
        *,
        kept: Path | None = None,
    ) -> None:
        """Make the folder.

        Args:
            project: Whose files it holds.
            code: Takes the place of the editable files.
            scratch: Where to make it. The names `code` and `originals` must be free there.
            kept: What `keep` saved of an earlier run, to be put back. It need not exist.
        """
        self.path, self._originals = scratch / "code", scratch / "originals"
        self.readable = [self._originals]
        self._project = project
        self._sources = {*code, *(name for name in project.files if name.endswith(SOURCE_SUFFIXES))}
        self._originals.mkdir()
        self._fill(code)
        self._as_made = {path: _version(status) for path, status in entries_below(self.path)}
        if kept:
            self._put_back(kept)

    def keep(self, to: Path) -> None:
        """Replace the folder `to` by the new and changed files, once the run has ended.

        The code and the user's source files are never kept. A link is kept as the file that it leads to,
        if that is in the working folder. Without any such file, `to` is not made.

        Raises:
            Crash: With its links, that is more than `disk`.
        """
        shutil.rmtree(to, ignore_errors=True)
        disk, root = self._project.options.disk, self.path.resolve()
        room = size_in_bytes(disk)
        for path, status in entries_below(self.path):
            name, real = Path(path).relative_to(self.path), Path(os.path.realpath(path))
            is_new = self._as_made.get(path) != _version(status) and "__pycache__" not in name.parts
            if (
                is_new
                and name.as_posix() not in self._sources
                and real.is_relative_to(root)
                and real.is_file()
            ):
                if real != root / name and (room := room - real.stat().st_size) < 0:
                    raise Crash(f"the candidate made links to more than {disk}, which is workload.disk")
                real.chmod(real.stat().st_mode & 0o755 | 0o600)
                _copy(real, to / name)

    def _fill(self, code: Code) -> None:
        project = self._project
        self.path.mkdir()
        for name in project.folders:  # a script may expect an empty one for its outputs
            (self.path / name).mkdir()
        total = 0
        for size, name in sorted(((project.folder / name).stat().st_size, name) for name in project.files):
            total += size
            may_share = (
                total > _MOST_COPIED and name not in self._sources and project.options.sandbox != "none"
            )
            if may_share and (shared := self._share(name, size)):
                (self.path / name).symlink_to(shared)
            else:
                _copy(project.folder / name, self.path / name)
        write_code(code, self.path)

    def _share(self, name: str, size: int) -> Path | None:
        """A path at which the sandbox shows that file read-only. None if it is better copied."""
        source, target = (self._project.folder / name).resolve(), self._originals / name
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            target.hardlink_to(source)
        except OSError:  # on another file system
            if size < _WORTH_A_MOUNT:
                return None
            self.readable.append(source)
            return source
        return target

    def _put_back(self, kept: Path) -> None:
        for path, status in entries_below(kept):
            target = self.path / (name := Path(path).relative_to(kept))
            clashes = target.is_dir() or any((self.path / above).is_file() for above in name.parents)
            if stat.S_ISREG(status.st_mode) and name.as_posix() not in self._sources and not clashes:
                target.unlink(missing_ok=True)  # it may be a link to a file of the user's
                _copy(Path(path), target)


def _copy(source: Path, target: Path) -> None:
    """The copy keeps the time of the last change, so that any write to it shows."""
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy2(source, target)
    target.chmod(target.stat().st_mode | 0o200)


def _version(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_ino, status.st_size, status.st_mtime_ns
