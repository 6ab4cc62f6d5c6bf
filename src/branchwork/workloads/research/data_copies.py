"""Recognising a second copy of a data set: under the same name, in an archive, or by its rows."""

import re
import tarfile
import zipfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path, PurePosixPath
from typing import Any

from branchwork.config.data import ReadOptions
from branchwork.data.compression import decompressed, uncompressed_path
from branchwork.data.formats import READERS
from branchwork.data.formats.opened import OpenedFile
from branchwork.errors import UserError
from branchwork.runtime.processes import SOURCE_SUFFIXES

_NOT_DATA = (*SOURCE_SUFFIXES, ".yaml", ".yml", ".toml", ".ini", ".cfg", ".md")
_SAYS_COPY = re.compile(r"([ _-]+(copy|old|bak|backup|orig|original|full|all|raw|\(\d+\)))+$", re.IGNORECASE)
_MOST_ROWS, _MOST_MEMBERS = 100_000, 1000
_LARGEST_TABLE = 200 * 2**20


def _plain_stem(path: Path) -> Path:
    """The same for `items.csv`, `items.jsonl.gz` and `items (1).pkl` in one folder."""
    return path.parent / _SAYS_COPY.sub("", path.name.partition(".")[0])


class Copies:
    def __init__(
        self,
        originals: Collection[Path],
        names: Collection[str],
        held_out: Sequence[Any],
        hidden: Sequence[str],
    ) -> None:
        """Say what a copy would look like.

        Args:
            originals: The files that hold the items.
            names: The relative paths by which an archive would list the data's files.
            held_out: The items of validation and test.
            hidden: The fields that hold their answers. Without any, only a whole item counts as a copy.
        """
        self._stems, self._names = set(map(_plain_stem, originals)), names
        self._items = [item for item in held_out if isinstance(item, dict)]
        self._fields = {field for item in self._items for field in item}
        self._hidden = set(hidden)

    def is_one(self, file: Path) -> bool:
        if _plain_stem(file) in self._stems and file.suffix.lower() not in _NOT_DATA:
            return True
        return self._packs_data(file) or self._has_answers(file)

    def _packs_data(self, file: Path) -> bool:
        members: list[str] = []
        with suppress(OSError, EOFError, zipfile.BadZipFile, tarfile.TarError):
            if file.suffix.lower() == ".zip":
                with zipfile.ZipFile(file) as archive:
                    members = archive.namelist()
            elif {".tar", ".tgz"}.intersection(file.suffixes):
                with tarfile.open(file) as tar:
                    members = [member.name for member in islice(tar, _MOST_MEMBERS)]
        paths = [member.split("/") for member in members]
        return any("/".join(parts[start:]) in self._names for parts in paths for start in range(len(parts)))

    def _has_answers(self, file: Path) -> bool:
        """Rows that all give one answer, as a sample submission's do, agree with some items by chance."""
        rows = _rows(file)
        first = next(rows, {})
        shared = sorted(self._fields.intersection(first))
        answers = sorted(self._hidden.intersection(shared))
        if not (0 < len(answers) < len(shared) if self._hidden else 0 < len(shared) == len(self._fields)):
            return False
        known, agreeing = {_cells(item, shared) for item in self._items}, set()
        for row in chain([first], rows):
            if _cells(row, shared) in known:
                agreeing.add(_cells(row, answers or shared))
            if len(agreeing) > 1:
                return True
        return False


def _rows(file: Path) -> Iterator[dict[str, Any]]:
    """The first ones of a table. None of any other file."""
    path = PurePosixPath(file.name)
    reader = READERS.get(uncompressed_path(path).suffix.lower())
    with suppress(UserError, UnicodeError, OSError):
        if reader and file.stat().st_size <= _LARGEST_TABLE:
            with file.open("rb") as stream, decompressed(stream, path, file.name) as content:
                found = islice(reader(OpenedFile(content, file.name, ReadOptions(), {})), _MOST_ROWS)
                yield from (row for _, row in found if isinstance(row, dict))


def _cells(row: dict[str, Any], fields: Sequence[str]) -> tuple[str, ...]:
    """Equal for one row in two formats, of which one may have 1.0 or "1" for 1."""
    return tuple(
        "" if (v := row.get(field)) is None else str(v).strip().removesuffix(".0") for field in fields
    )
