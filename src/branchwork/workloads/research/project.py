"""The campaign's folder, as far as the model and its code may see it."""

import os
import re
import shutil
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from itertools import pairwise, takewhile
from pathlib import Path, PurePosixPath

from pathspec import GitIgnoreSpec

from branchwork.data.compression import uncompressed_path
from branchwork.data.formats import READERS
from branchwork.errors import UserError
from branchwork.runtime.processes import SOURCE_SUFFIXES
from branchwork.workloads.research.code import Code
from branchwork.workloads.research.editing.markers import marker_fault
from branchwork.workloads.research.options import ResearchOptions

_NEVER = ("__pycache__", "node_modules")
_LONGEST_NAME = 200
_WILDCARD = re.compile(r"[*?[]")


class Project:
    def __init__(self, options: ResearchOptions, folder: Path, private: Iterable[str | Path]) -> None:
        """`private` are the paths of the data and the store, and the plan's `find_private`."""
        self.folder, self.options = folder.resolve(), options
        self._editable, self._for_the_judge = _patterns(options.edit), _patterns(options.private)
        self._judge = {
            file.resolve() for file in self._named_in(options.judge or ()) - self._named_in(options.run)
        }
        self.private = {(self.folder / place).resolve() for place in private} | self._judge
        """Where the data, the store and the judge are."""
        self._lies_among_data = not self.private.isdisjoint(self.folder.parents)

    @property
    def files(self) -> list[str]:
        """All that a candidate may read. Hidden files and Python environments are left out too."""
        return self._listing[1]

    @property
    def folders(self) -> list[str]:
        """Those that a candidate may see, even if empty. Each comes before those within it."""
        return self._listing[0]

    @cached_property
    def _listing(self) -> tuple[list[str], list[str]]:
        all_folders, files = [], []
        for top, folders, names in os.walk(self.folder):
            folders[:] = [name for name in folders if self._is_visible(Path(top, name))]
            all_folders += [
                self._name(path) for name in folders if not (path := Path(top, name)).is_symlink()
            ]
            paths = (Path(top, name) for name in names)
            files += [self._name(path) for path in paths if path.is_file() and self._is_visible(path)]
        return sorted(all_folders), sorted(files)

    @cached_property
    def original(self) -> Code:
        """The editable files as the user wrote them. Raises a UserError if one is missing or unfit."""
        for pattern in self.options.edit:
            if not any(map(_patterns([pattern]).match_file, self.files)):
                raise UserError(
                    f"workload.edit: {pattern} matches no file in {self.folder}, apart from the judge, the "
                    "data and private or hidden files"
                )
        code = {name: self._read(name, "edit") for name in self.files if self._editable.match_file(name)}
        for name, text in code.items():
            if fault := marker_fault(text):
                raise UserError(f"workload.edit: in {name}, {fault}")
        return code

    @cached_property
    def private_matches(self) -> list[Path]:
        """The files and folders that the option `private` names."""
        return [path.resolve() for pattern in self.options.private for path in self._glob(pattern)]

    @cached_property
    def essential(self) -> set[Path]:
        """What the options name without a wildcard, and the folders above: code, and not an item's files."""
        options = self.options
        patterns = (*options.edit, *(options.show or ()), *filter(None, (options.task, options.knowledge)))
        fixed = (takewhile(lambda part: not _WILDCARD.search(part), Path(each).parts) for each in patterns)
        paths = {self.folder.joinpath(*parts) for parts in fixed} | self._named_in(options.run)
        return {each for path in (self.folder, *paths) for each in (path, *path.parents)}

    def check_private(self) -> None:
        """Raises a UserError for a pattern that matches nothing, since a typo would hide nothing."""
        for pattern in self.options.private:
            if not self._glob(pattern):
                raise UserError(f"workload.private: {pattern} matches no file in {self.folder}")

    def shown(self) -> Code:
        """The read-only files that the model is shown."""
        if (patterns := self.options.show) is None:
            named = self._named_in(self.options.run)
            names = [n for n in self.files if self.folder / n in named and n.endswith(SOURCE_SUFFIXES)]
        else:
            names = list(filter(_patterns(patterns).match_file, self.files))
            if patterns and not names:
                raise UserError(f"workload.show: matches no file in {self.folder} that a candidate may read")
        return {name: self._read(name, "show") for name in names if name not in self.original}

    def may_create(self, name: str) -> bool:
        parts = name.split("/")
        plain = len(name.encode()) < _LONGEST_NAME and all(
            part and not part.startswith(".") for part in parts
        )
        clashes = any(name.startswith(f"{other}/") or other.startswith(f"{name}/") for other in self.files)
        return (
            plain and not clashes and self._editable.match_file(name) and self._is_visible(self.folder / name)
        )

    def is_private(self, path: Path) -> bool:
        """A private folder above the campaign's keeps only its tables from it. One that equals it, all."""
        target = path.resolve()
        around = (target, *target.parents)
        is_a_table = uncompressed_path(PurePosixPath(target.name)).suffix.lower() in READERS
        if self._lies_among_data and target.is_relative_to(self.folder) and not is_a_table:
            around = around[: around.index(self.folder) + 1]
        return not self.private.isdisjoint(around) or self._matches_private(path, target)

    def is_for_the_judge(self, path: Path) -> bool:
        """Whether it is the judge's own file, or one that the option `private` names."""
        return (target := path.resolve()) in self._judge or self._matches_private(path, target)

    def _matches_private(self, *paths: Path) -> bool:
        inside = [each for each in paths if each.is_relative_to(self.folder)]
        return any(self._for_the_judge.match_file(self._name(each)) for each in inside)

    def _is_visible(self, path: Path) -> bool:
        if path.name.startswith(".") or path.name in _NEVER or self.is_private(path):
            return False
        return not ((path / "pyvenv.cfg").exists() or (path / "conda-meta").exists())

    def _named_in(self, command: Iterable[str]) -> set[Path]:
        """The files that a command names, as a path or as a Python module."""
        words = list(command)
        modules = [b.replace(".", "/") for a, b in pairwise(words) if a == "-m"]
        words += [f"{module}{ending}" for module in modules for ending in (".py", "/__main__.py")]
        paths = {Path(os.path.normpath(self.folder / word)) for word in words}
        return {path for path in paths if path.is_relative_to(self.folder) and os.path.isfile(path)}  # noqa: PTH113

    def _glob(self, pattern: str) -> list[Path]:
        return [] if Path(pattern).is_absolute() else list(self.folder.glob(pattern.rstrip("/")))

    def _name(self, path: Path) -> str:
        return path.relative_to(self.folder).as_posix()

    def _read(self, name: str, key: str) -> str:
        try:
            return (self.folder / name).read_bytes().decode()
        except UnicodeError:
            raise UserError(f"workload.{key}: {name} is not UTF-8 text") from None


def place_file(source: Path, target: Path, *, link: bool) -> None:
    """A hard link saves copying a large file. It is safe only where the target cannot be written."""
    target.parent.mkdir(parents=True, exist_ok=True)
    if link:
        with suppress(OSError):  # on another file system
            return target.hardlink_to(source.resolve())
    shutil.copy(source, target)
    return None


def _patterns(globs: Iterable[str]) -> GitIgnoreSpec:
    """Each is relative to the campaign's folder, and a folder stands for all that is in it."""
    return GitIgnoreSpec.from_lines(f"/{pattern.removeprefix('./')}" for pattern in globs)
