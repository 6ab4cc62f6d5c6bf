"""Finding the pictures, texts and sounds that rows name, and where they go in `input/`."""

import posixpath
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple
from unicodedata import normalize

import pyarrow as pa

from branchwork.errors import UserError
from branchwork.workloads.research.competition.columns import (
    as_numbers,
    count_distinct,
    shared_columns,
)
from branchwork.workloads.research.competition.label_leaks import names_reveal
from branchwork.workloads.research.competition.model import FileColumn, RowFile
from branchwork.workloads.research.competition.names import side, without_side

_TRIED_ROWS = 200
_FEW_KINDS = 10


class _Match(NamedTuple):
    """A file whose path is `folder + before + KEY + after`, where a cell holds KEY."""

    path: str
    folder: str
    before: str
    after: str


_Index = Mapping[str, Sequence[_Match]]


@dataclass
class _Collection:
    """One version of the rows' files, such as the large pictures. It may be spread over subfolders."""

    rows: dict[int, list[_Match]] = field(default_factory=dict)
    folders: list[str] = field(default_factory=list)

    @property
    def root(self) -> str:
        return _common_folder(self.folders)

    @property
    def kinds(self) -> set[tuple[str, str]]:
        return {(match.before, match.after) for matches in self.rows.values() for match in matches}


class _Side:
    """The files that one column of the training or the test table names."""

    def __init__(self, cells: pa.Array, index: _Index, other_side: str | None) -> None:
        paths = list(map(_as_path, cells.to_pylist()))
        self.head = _common_folder([path[: path.rfind("/") + 1] for path in paths if path])
        """The folder with which every cell starts."""
        self.keys = [path.removeprefix(self.head) for path in paths]
        by_folder: dict[str, dict[int, list[_Match]]] = defaultdict(lambda: defaultdict(list))
        side_of = cache(side)
        for row, key in enumerate(self.keys):
            matches = [m for m in index.get(key, ()) if other_side is None or side_of(m.folder) != other_side]
            for match in [m for m in matches if m.folder.endswith(self.head)] or matches:
                by_folder[match.folder][row].append(match)
        self.collections: list[_Collection] = []
        for folder, rows in sorted(by_folder.items()):
            self._add(folder, rows)
        self.found = len({row for each in self.collections for row in each.rows})

    def _add(self, folder: str, rows: Mapping[int, list[_Match]]) -> None:
        """Folders that share no row, such as one for each class, are parts of the same collection."""
        collection = next((c for c in self.collections if c.rows.keys().isdisjoint(rows.keys())), None)
        if collection is None:
            self.collections.append(collection := _Collection())
        collection.rows.update(rows)
        collection.folders.append(folder)


class NamedFiles:
    """The files that a column names, in the training table and in the test."""

    def __init__(self, name: str, train: pa.Array, test: pa.Array, index: _Index) -> None:
        self.name = name
        self.train, self.test = _Side(train, index, "test"), _Side(test, index, "train")
        if set(self.train.keys).isdisjoint(filter(None, self.test.keys)) and not self.test.found:
            self.test = _Side(test, index, None)  # the test was cut from the training data

    @property
    def paths(self) -> set[str]:
        collections = self.train.collections + self.test.collections
        return {match.path for each in collections for matches in each.rows.values() for match in matches}

    def placed(
        self, labels: Sequence[pa.Array], train_keys: Sequence[str], test_keys: Sequence[str]
    ) -> FileColumn:
        """Where each file goes, if the rows' cells are changed to end in these keys.

        Subfolders are left out, and so are the parts of a file's name around the key if they tell `labels`.
        """
        train: list[list[RowFile]] = [[] for _ in train_keys]
        test: list[list[RowFile]] = [[] for _ in test_keys]
        classes = set(labels[0].to_pylist())
        if sum(posixpath.basename(each.root[:-1]) in classes for each in self.train.collections) > 1:
            raise UserError(
                f"the column {self.name!r} names files that lie in several classes' folders under the same "
                "name; put each file's path in it"
            )
        twins, bare = self._twins(), False
        for number, collection in enumerate(self.train.collections):
            around = pa.array(
                [" ".join(m.before + m.after for m in each) for each in collection.rows.values()]
            )
            tells = any(names_reveal(around, each.take(list(collection.rows))) for each in labels)
            root, twin, bare = collection.root, twins.get(number), bare or tells
            test_root, kinds = (twin.root, twin.kinds) if twin else ("", set())
            endings = {_extension(after) for _, after in kinds}
            for row, matches in collection.rows.items():
                for match, name in _names(matches, train_keys[row], bare=tells):
                    is_usual = len(kinds) > _FEW_KINDS and _extension(match.after) in endings
                    in_test = twin and (len(matches) == 1 or is_usual or (match.before, match.after) in kinds)
                    train[row].append(RowFile(match.path, root + name, test_root + name if in_test else None))
        for collection in self.test.collections:
            root = collection.root
            for row, matches in collection.rows.items():
                test[row] += [
                    RowFile(m.path, root + n) for m, n in _names(matches, test_keys[row], bare=bare)
                ]
        cells = pa.array([key and self.test.head + key for key in train_keys])
        return FileColumn(name=self.name, train=train, test=test, cells_in_test=cells)

    def _twins(self) -> dict[int, _Collection]:
        """The test's collection that corresponds to each of the training table's, by that one's position."""
        twins: dict[int, _Collection] = {}
        ours = self.train.collections
        for theirs in self.test.collections:
            endings, root = {_extension(after) for _, after in theirs.kinds}, without_side(theirs.root)
            likeness = {
                number: (
                    without_side(each.root) == root,
                    any(_extension(after) in endings for _, after in each.kinds),
                    not any(word in each.root.lower() for word in ("mask", "label", "annot", "clean")),
                    len(each.rows),
                )
                for number, each in enumerate(ours)
                if number not in twins
            }
            if likeness:
                twins[max(likeness, key=likeness.__getitem__)] = theirs
        return twins


def find_named_files(
    train: pa.Table, test: pa.Table, files: Collection[str], ids: Collection[str]
) -> list[NamedFiles]:
    """The columns in which most filled cells name one of `files`.

    Raises UserError if only the training rows' files are there, or only the test's.
    """
    index: dict[str, list[_Match]] = defaultdict(list)
    for path in files:
        for key, match in _keys(path):
            index[key].append(match)
    found: list[NamedFiles] = []
    taken: set[str] = set()
    shared = shared_columns(test, train) if index else []
    for name in sorted(shared, key=lambda name: name not in ids):
        if not any(_names_files(table[name], index, is_id=name in ids) for table in (train, test)):
            continue
        column = NamedFiles(name, train[name], test[name], index)
        if as_numbers(train[name]) is not None and not taken.isdisjoint(column.paths):
            continue  # a feature whose values happen to be the numbers of other rows' files
        for ours, which in ((column.train, "training"), (column.test, "test")):
            if ours.found < sum(map(bool, ours.keys)) / 2:
                raise UserError(
                    f"the column {name!r} names files, but only {ours.found:,} of the {len(ours.keys):,} "
                    f"{which} rows have theirs in the folder; download or unpack the others"
                )
        found.append(column)
        taken |= column.paths
    return found


def _names_files(cells: pa.Array, index: _Index, *, is_id: bool) -> bool:
    """Whether most of the first cells do. Values that repeat much must be whole names, such as a.png."""
    tried = [cell for cell in cells[:_TRIED_ROWS].to_pylist() if cell]
    keys = {posixpath.basename(_as_path(cell)) for cell in tried}
    is_varied = is_id or count_distinct(cells[:_TRIED_ROWS]) > len(tried) / 2
    is_number = as_numbers(cells[:_TRIED_ROWS]) is not None
    hits = sum(
        any(is_varied or not (m.before or "/" in m.after or "_" in m.after or is_number) for m in index[key])
        for key in keys
        if key in index
    )
    return hits > len(keys) / 2


def _keys(path: str) -> Iterator[tuple[str, _Match]]:
    """Each text by which a cell could name this file."""
    parts, extension = normalize("NFC", path).split("/"), _extension(path)
    for depth, part in enumerate(parts):
        folder, rest = "".join(f"{each}/" for each in parts[:depth]), "/".join(parts[depth:])
        yield rest, _Match(path, folder, "", "")
        if extension:
            yield rest.removesuffix(extension), _Match(path, folder, "", extension)
        if rest != part:
            yield part, _Match(path, folder, "", rest.removeprefix(part))  # a folder for each row
        elif "_" in (name := part.removesuffix(extension)):
            start, _, end = name.rpartition("_")
            yield start, _Match(path, folder, "", f"_{end}{extension}")
            yield end, _Match(path, folder, f"{start}_", extension)


def _names(matches: Sequence[_Match], key: str, *, bare: bool) -> Iterator[tuple[_Match, str]]:
    for number, match in enumerate(matches):
        counter = f"_{number}" if len(matches) > 1 else ""
        yield match, (key + counter + _extension(match.after) if bare else match.before + key + match.after)


def _as_path(cell: str) -> str:
    """macOS may store an accent in a file's name in another form than the table has."""
    return normalize("NFC", cell.strip().replace("\\", "/"))


def _extension(path: str) -> str:
    return posixpath.splitext(f"x{path}")[1]


def _common_folder(folders: Sequence[str]) -> str:
    """Each of `folders`, and the result, is empty or ends in a slash."""
    start = posixpath.commonprefix(list(folders))
    return start[: start.rfind("/") + 1]
