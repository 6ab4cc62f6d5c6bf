"""A hash of the code that a workload runs, so that scores of different code are never compared silently."""

import hashlib
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.machinery import PathFinder
from importlib.metadata import version
from itertools import pairwise
from pathlib import Path

from branchwork.runtime.processes import SOURCE_SUFFIXES

_BUILD_FILES = ("makefile", "justfile")
_LARGEST_FILE = 64 * 2**20
"""A larger file that a command names is data or weights, and would take long to read."""
_MOST_FOLDERS = 5000


class CodeHash:
    """Covers the source files below the campaign's folder, and any file or module that the workload names."""

    def __init__(self, words: Sequence[str], folder: Path, leave_out: Sequence[Path]) -> None:
        """`words` are a plan's `code`. With none, the workload is Branchwork's own, so its version counts.

        `leave_out` names folders that hold no code, such as the store.
        """
        self._words, self._folder, self._leave_out = (
            words,
            folder,
            {str(path.absolute()) for path in leave_out},
        )
        self._release = "" if words else version("branchwork")
        self._versions: dict[Path, tuple[int, int, int] | None] = {}
        self._digest: str | None = None

    def __call__(self) -> str:
        """The hash as of now. Files are listed and read again only once one of them has changed."""
        if self._digest is None or any(_version(file) != seen for file, seen in self._versions.items()):
            self._versions = {file: _version(file) for file in sorted(self._files())}
            self._digest = self._read()
        return self._digest

    def _read(self) -> str:
        if self._release and not self._versions:
            return self._release
        digest = hashlib.sha256(self._release.encode())
        for file in self._versions:
            with suppress(OSError), file.open("rb") as stream:
                digest.update(hashlib.file_digest(stream, "sha256").digest())
        return digest.hexdigest()[:12]

    def _files(self) -> set[Path]:
        named = {self._folder / word for word in self._words}
        named = {file for file in named if (found := _version(file)) and found[2] <= _LARGEST_FILE}
        named -= {Path(sys.executable)}
        packages = [_module(self._folder, name) for flag, name in pairwise(self._words) if flag == "-m"]
        beside = {other for file in named if file.suffix == ".py" for other in file.parent.glob("*.py")}
        below = {file for top in (self._folder, *filter(None, packages)) for file in self._sources(top)}
        return named | beside | below

    def _sources(self, top: Path) -> Iterator[Path]:
        if top.is_file():
            yield top
        for visited, (folder, folders, names) in enumerate(os.walk(top)):
            if visited >= _MOST_FOLDERS:
                return
            if "pyvenv.cfg" in names or "conda-meta" in folders or folder in self._leave_out:
                folders.clear()
                continue
            folders[:] = sorted(name for name in folders if not name.startswith((".", "node_modules")))
            for name in names:
                if name.lower().endswith(SOURCE_SUFFIXES) or name.lower() in _BUILD_FILES:
                    yield Path(folder, name)


def _module(folder: Path, name: str) -> Path | None:
    """The file or the package's folder that `python -m NAME` would run, found without importing it."""
    places = [str(folder), *os.environ.get("PYTHONPATH", "").split(os.pathsep), *sys.path]
    if (spec := PathFinder.find_spec(name.partition(".")[0], places)) is None:
        return None
    return Path(next(iter(spec.submodule_search_locations or ()), str(spec.origin)))


def _version(file: Path) -> tuple[int, int, int] | None:
    """None for what is not a file, such as an argument that is too long to be a name."""
    if not os.path.isfile(file):  # noqa: PTH113
        return None
    status = file.stat()
    return status.st_ino, status.st_mtime_ns, status.st_size
