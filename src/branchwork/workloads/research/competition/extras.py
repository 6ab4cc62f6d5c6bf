"""Which of a folder's other tables and files a candidate may have.

A table loses any column that holds labels. A file that cannot be checked for labels is left out.
"""

import mimetypes
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import PurePosixPath

import pyarrow as pa
import pyarrow.compute as pc
from pathspec import GitIgnoreSpec

from branchwork.data.compression import uncompressed_path
from branchwork.errors import UserError
from branchwork.workloads.research.competition.columns import (
    all_match,
    comparable,
    count_distinct,
    is_among,
    replaced,
    shared_columns,
    without_missing,
)
from branchwork.workloads.research.competition.ids import identifying_columns, positions
from branchwork.workloads.research.competition.label_leaks import values_reveal
from branchwork.workloads.research.competition.model import Competition, ExtraTable
from branchwork.workloads.research.competition.names import (
    LABEL_WORDS,
    find_name,
    is_archive,
    listed,
    side,
    squeezed,
    stem,
    without_side,
    words,
)
from branchwork.workloads.research.competition.tables import TableReader

OWN_FILES = ("train.csv", "test.csv", "sample_submission.csv", "description.md")
_ANSWER_WORDS = {*LABEL_WORDS, "answer", "truth", "mask", "masks", "annotations", "private"}
_ANSWER_WORDS |= {"submission", "submissions", "oof", "predictions"}
_PROGRAMS = (".py", ".ipynb", ".r", ".sh", ".yaml", ".yml", ".toml")
_READ_BYTES = 2**22
_UNLESS_INCLUDED = "which could hold labels; to give a file as it is, name it in competition.include"


def with_extras(
    competition: Competition,
    original: pa.Table,
    reader: TableReader,
    files: Sequence[str],
    tables: Collection[str],
    include: Sequence[str],
) -> Competition:
    """The competition with those of `files` that give no label away.

    Args:
        competition: With its rows' new ids, if they have any.
        original: Its training table with the ids that the folder's files use.
        reader: Reads the folder's tables.
        files: The files that are neither the main tables nor those of rows.
        tables: The paths that are tables.
        include: The user's patterns of files to give unchecked.

    Raises:
        UserError: If a pattern matches none of `files`.
    """
    files = [path for path in files if path not in OWN_FILES]
    given: set[str] = set()
    for pattern in include:
        if not (matched := set(GitIgnoreSpec.from_lines([pattern]).match_files(files))):
            raise UserError(
                f"competition.include: {pattern} matches none of the other files in {reader.folder}"
            )
        given |= {str(path) for path in matched}
    check = _Check(competition, original, reader)
    read = {
        path: table for path in files if path in tables and path not in given and (table := check.read(path))
    }
    extra = {path: kept for path, table in read.items() if (kept := check.table(path, table))}
    for_test = {without_side(path): path for path in read if side(path) == "test"}
    used = set(extra)
    for path, kept in extra.items():
        if side(path) == "train" and (twin := for_test.get(without_side(path))):
            shared = [name for name in kept.table.column_names if find_name(name, read[twin].column_names)]
            theirs = [find_name(name, read[twin].column_names) for name in shared]
            table = read[twin].select(theirs).rename_columns(shared)
            extra[path] = replace(kept, for_test=ExtraTable(name=_csv_name(twin), table=table))
            used.add(twin)
    given.update(p for p in files if p not in read and p not in given and check.is_harmless(p))
    if left_out := [p for p in files if p not in given and p not in used and not _is_of_no_use(p)]:
        check.notes.append(f"Solutions do not get {listed(left_out)}, {_UNLESS_INCLUDED}")
    by_name = {each.name: each for each in extra.values() if each.name not in {*OWN_FILES, *given}}
    return replace(
        competition,
        extra_tables=tuple(by_name.values()),
        extra_files=tuple(sorted(given)),
        notes=(*competition.notes, *check.notes),
    )


class _Check:
    def __init__(self, competition: Competition, original: pa.Table, reader: TableReader) -> None:
        self._competition, self._train, self._reader = competition, original, reader
        self._ids = [*identifying_columns(competition), *(each.name for each in competition.file_columns)]
        self._train_columns, self._test_columns = original.column_names, competition.test.column_names
        self._labels = set(pc.unique(original[competition.targets[0]]).to_pylist())
        self.notes: list[str] = []

    def read(self, path: str) -> pa.Table | None:
        """None if it is not a table of several rows, as a JSON file of settings is not."""
        if stem(path).lower() in ("train", "test") or "submission" in path.lower():
            return None
        try:
            table = self._reader.read(path, columns=None, skip_rows=0, sheet=None, separator=None)
        except UserError:
            return None
        return table if len(table) > 1 or ".json" not in path.lower() else None

    def table(self, path: str, table: pa.Table) -> ExtraTable | None:
        """What is left of a table without its labels, if anything. A test's table goes with its twin."""
        key = self._key(table, any_column=side(path) == "train")
        if side(path) == "test" or (key is None and (side(path) or len(table) == len(self._train))):
            return None  # with no key, its lines would no longer match the rows of train.csv
        rows = positions(table[key[0]], self._train[key[1]]) if key else None
        if rows is not None and rows.null_count == len(rows):
            return None
        is_about_rows = key is not None or not self._is_class_list(len(table)) or self._has_features(table)
        telling = [
            name for name in table.column_names if is_about_rows and self._tells(table, name, key, rows)
        ]
        table = table.drop_columns(telling)
        is_new = [name for name in table.column_names if not find_name(name, self._train_columns)]
        is_suspect = is_about_rows and key is None and not _ANSWER_WORDS.isdisjoint(words(path))
        if is_suspect or not set(is_new).difference(key or ()):
            return None
        if telling:
            self.notes.append(f"Solutions get {path} without {listed(telling)}, {_UNLESS_INCLUDED}")
        if key is None:
            return ExtraTable(name=_csv_name(path), table=table)
        own, theirs = key
        covers_test = side(path) is None and is_among(self._in_test(theirs), comparable(table[own])).any()
        cells = pc.coalesce(self._competition.train[theirs].take(rows), table[own])
        table = replaced(table, own, cells)
        if not self._competition.train[theirs].equals(self._train[theirs]):
            table = table.sort_by(own)  # the old order could follow the labels
        return ExtraTable(name=_csv_name(path), table=table, key=None if covers_test else key)

    def _in_test(self, column: str) -> pa.Array:
        """The test's values in a column, but for those that training rows have too."""
        cells = comparable(self._competition.test[column])
        own = cells.filter(~is_among(cells, comparable(self._train[column])))
        return own if len(own) else cells

    def _is_class_list(self, length: int) -> bool:
        """Whether something of this length could have one entry for each class."""
        return length <= len(self._labels) + 1 <= len(self._train) / 2

    def _has_features(self, table: pa.Table) -> bool:
        return any(find_name(name, self._test_columns) for name in table.column_names)

    def _key(self, table: pa.Table, *, any_column: bool) -> tuple[str, str] | None:
        """The column that says which row a line is about, and the training table's name for it."""
        shared = shared_columns(self._competition.test, self._train)
        named = {theirs: own for own in table.column_names if (theirs := find_name(own, shared))}
        if theirs := max(set(self._ids) & set(named), key=self._variety, default=None):
            return (named[theirs], theirs) if self._variety(theirs)[0] > len(self._train) / 2 else None
        first = comparable(table[0])
        for theirs in self._ids if not named else ():
            known = is_among(first, comparable(self._train[theirs])) | is_among(first, self._in_test(theirs))
            if known.mean() > 0.9 and not self._is_class_list(count_distinct(first)):
                return table.column_names[0], theirs
        if any_column and (theirs := max(named, key=self._variety, default=None)):
            return named[theirs], theirs
        return None

    def _variety(self, column: str) -> tuple[int, str]:
        return count_distinct(self._train[column]), column

    def _tells(self, table: pa.Table, name: str, key: tuple[str, str] | None, rows: pa.Array | None) -> bool:
        competition = self._competition
        if key and name == key[0]:
            return False
        if find_name(name, self._test_columns):
            return any(name == each.name for each in competition.file_columns)  # its files may have new names
        answers = [*competition.targets, *competition.predicted]
        if find_name(name, self._train_columns) or squeezed(name) in _ANSWER_WORDS:
            return True
        if any(set(words(answer)) <= set(words(name)) for answer in answers if words(answer)):
            return True
        if key is None or rows is None:
            return self._holds_labels(table[name])
        matched = rows.is_valid()
        cells, of_test = table[name].filter(matched), table[name].filter(rows.is_null())
        if len(of_test) >= len(competition.test) and not len(without_missing(of_test)):
            return True  # known for training rows only
        targets = competition.targets[:10]
        return any(values_reveal(cells, self._train[target].take(rows.filter(matched))) for target in targets)

    def _holds_labels(self, cells: pa.Array) -> bool:
        """Whether nearly all cells are among the labels, unless those are small whole numbers."""
        labels = pa.array(sorted(self._labels))
        is_distinctive = not all_match(labels, r"^-?\d{1,4}$")
        return is_distinctive and bool(is_among(comparable(cells), comparable(labels)).mean() > 0.9)

    def is_harmless(self, path: str) -> bool:
        """A picture or a sound that is in no class's folder, or a text that seldom mentions a label."""
        if side(path) or _is_of_no_use(path) or not self._labels.isdisjoint(path.split("/")[:-1]):
            return False
        if re.match("image|audio|video|application/pdf", mimetypes.guess_type(path)[0] or ""):
            return _ANSWER_WORDS.isdisjoint(words(path)) and self._labels.isdisjoint(words(path))
        with (self._reader.folder / path).open("rb") as file:
            content = file.read(_READ_BYTES)
        if b"\0" in content or "submission" in path.lower():
            return False
        text = content.decode(errors="replace")
        phrases = [phrase for phrase in re.split(r'\s*[\n,;\t":]\s*', text) if " " in phrase]
        tokens = [*re.findall(r"[\w.-]+", text), *phrases]
        mentions = sum(not self._labels.isdisjoint((token, token.removesuffix(".0"))) for token in tokens)
        return mentions < 3 or self._is_class_list(mentions)


def _is_of_no_use(path: str) -> bool:
    return is_archive(path) or path.lower().endswith(_PROGRAMS) or stem(path).lower() in ("train", "test")


def _csv_name(path: str) -> str:
    return str(uncompressed_path(PurePosixPath(path)).with_suffix(".csv"))
