"""Reading a competition's folder, as Kaggle gives it or as MLE-bench prepares it."""

import posixpath
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from branchwork.errors import UserError
from branchwork.workloads.research.competition.columns import (
    DATE,
    all_match,
    as_numbers,
    comparable,
    count_distinct,
    is_among,
    own_columns,
    shared_columns,
    with_booleans_of,
    without_missing,
)
from branchwork.workloads.research.competition.descriptions import read_description
from branchwork.workloads.research.competition.extras import with_extras
from branchwork.workloads.research.competition.ids import (
    find_ids,
    in_order_of_sample,
    is_an_excerpt,
    is_id_name,
    row_keys,
)
from branchwork.workloads.research.competition.listing import Listing
from branchwork.workloads.research.competition.model import Competition
from branchwork.workloads.research.competition.names import find_name, listed, side
from branchwork.workloads.research.competition.options import CompetitionOptions
from branchwork.workloads.research.competition.renaming import with_neutral_names
from branchwork.workloads.research.competition.row_files import NamedFiles, find_named_files
from branchwork.workloads.research.competition.tables import TableReader
from branchwork.workloads.research.competition.targets import (
    find_targets,
    labelled_rows,
    named_targets,
    one_spelling,
)
from branchwork.workloads.research.competition.training_table import read_training_table

_FILE_NAME = r"(?i)^\S+\.(png|jpe?g|tiff?|bmp|gif|webp|dcm|wav|flac|mp3|ogg|aiff?|npy|txt)$"


def read_competition(options: CompetitionOptions, base: Path, private: Iterable[Path] = ()) -> Competition:
    """Find the tables, the ids, the targets and the files of each row.

    Args:
        options: Name the folder, and settle what its files leave in doubt.
        base: The folder that `options.folder` is relative to.
        private: Paths to ignore if they lie in the folder, such as the store.

    Raises:
        UserError: If something is missing or could be read in several ways. It names the key to set.
    """
    folder = _Folder(options, Listing(options, base, private))
    competition = folder.tables()
    named = folder.named_files(competition)
    renamed = with_neutral_names(competition, named, keep=(options.group, options.order))
    listing, of_rows = folder.listing, {path for each in named for path in each.paths}
    of_some_row, tables = set(map(_kind_of_file, of_rows)), set(listing.tables)
    others = [path for path in listing.files if path not in folder.used and path not in of_rows]
    others = [path for path in others if path in tables or _kind_of_file(path) not in of_some_row]
    return with_extras(renamed, competition.train, folder.reader, others, tables, options.include)


def _kind_of_file(path: str) -> str:
    """Equal for the files of one subfolder, and at the top for those with one extension."""
    return posixpath.dirname(path) or posixpath.splitext(path)[1]


class _Folder:
    def __init__(self, options: CompetitionOptions, listing: Listing) -> None:
        self._options, self.listing = options, listing
        self.reader = TableReader(listing.folder, options)
        self._sample_name, self._test_name = listing.sample(), listing.rows("test")
        self._train_name = "the training table"
        self.used = {self._sample_name, self._test_name}
        """The files that the training table, the test and the sample came from."""
        self._notes: list[str] = []

    def tables(self) -> Competition:
        sample = self.reader.read(self._sample_name, header=True)  # classes may name its columns: id,0,1,2
        test = self.reader.read(self._test_name) if self._test_name else None
        train, files = read_training_table(self.listing, self.reader, self._options, sample, test, self.used)
        self._train_name = files[0] if files else self._train_name
        self.used.update(files)
        named = named_targets(self._options.target, train)
        if test is None:
            test = _ids_as_test(train, sample, named)
        test, had_labels = self._without_labels(test, train, sample, named)
        candidates = named or own_columns(train, test)
        ids = find_ids(sample, test, candidates)
        if list(ids.values()) == [None]:
            test, ids = self._with_index_as_id(test, sample, *ids)
        predicted = [name for name in sample.column_names if name not in ids]
        if not predicted:
            raise UserError(
                f"the target is unknown: {self._test_name} already has every column of {self._sample_name} "
                f"({listed(ids)}); add the column to predict to the sample, or name it in "
                "competition.target"
            )
        candidates = [name for name in candidates if named or not find_name(name, ids)]
        targets, classes = find_targets(train, predicted, candidates, named=bool(named))
        id_columns = {name: column for name, column in ids.items() if column}
        if ids:
            row_keys(sample, ids, self._sample_name)
        if is_an_excerpt(sample, test, id_columns):
            self._notes.append(
                f"{self._sample_name} has only {len(sample)} rows, so the submission gets one for each of "
                f"the {len(test):,} rows of {self._test_name}"
            )
            sample = _placeholders(sample, len(test), {name: test[own] for name, own in id_columns.items()})
        test = in_order_of_sample(test, sample, id_columns, (self._test_name or "", self._sample_name))
        known = classes or pc.unique(sample[predicted[0]]).to_pylist()
        train = self._labelled(train, targets, known)
        if id_columns and set(id_columns.values()) <= set(train.column_names):
            row_keys(train, id_columns.values(), self._train_name)
        if had_labels:  # the sample may have been cut from the same table
            sample = _placeholders(sample, len(sample), {name: sample[name] for name in ids})
        test = self._learnable(test, train, id_columns.values())
        self._check_dates(train, test)
        competition = Competition(
            description=read_description(self.listing.descriptions, self._options.encoding),
            train=with_booleans_of(test, train),
            test=test,
            sample=sample,
            ids=tuple(ids),
            targets=targets,
            id_columns=id_columns,
            folder=self.listing.folder,
            embedded=dict(self.reader.embedded),
            notes=tuple(self._notes),
        )
        if not classes:
            return competition
        return replace(competition, classes=tuple(one_spelling(pa.array(classes), known).to_pylist()))

    def named_files(self, competition: Competition) -> list[NamedFiles]:
        """Raises UserError if the rows need files that are not there."""
        files = [path for path in self.listing.files if path not in self.used]
        train, test, packed = competition.train, competition.test, self.listing.packed()
        ids = list(competition.id_columns.values())
        if named := find_named_files(train, test, files, ids):
            return named
        if any(map(side, packed)) or any(
            "image" in path.lower() or "audio" in path.lower() for path in packed
        ):
            raise UserError(f"unpack {listed(packed)} in {self.listing.folder} first")
        if self._test_name is None:
            raise self.listing.missing("test table, nor files that the sample's ids name", "test")
        if not competition.embedded and test.num_columns <= len(ids) + 1:
            for name in test.column_names:
                if all_match(test[name], _FILE_NAME):
                    raise UserError(
                        f"the column {name!r} names files such as {test[name][0].as_py()}, which are not in "
                        f"{self.listing.folder}; download or unpack them there"
                    )
        return []

    def _without_labels(
        self, test: pa.Table, train: pa.Table, sample: pa.Table, named: Sequence[str]
    ) -> tuple[pa.Table, bool]:
        """The test with the training table's spelling of its columns, and whether it held labels."""
        spare = own_columns(train, test)
        test = test.rename_columns([find_name(name, spare) or name for name in test.column_names])
        asked = [found for name in sample.column_names if (found := find_name(name, test.column_names))]
        if named:
            labels = [name for name in named if name in test.column_names]
        elif sample.num_columns == 1 and count_distinct(sample[0]) == len(sample):
            labels = []  # the sample has lost all but its ids
        elif len(asked) == sample.num_columns and (len(asked) <= 2 or is_id_name(asked[0])):
            labels = asked[1:] if len(asked) > 1 and not is_id_name(asked[-1]) else asked[:1]
        else:
            labels = []
        shared = [] if named else shared_columns(test, train)
        empty = [name for name in shared if _is_empty(test[name]) and not _is_empty(train[name])]
        if filled := [name for name in labels if count_distinct(test[name]) > 1]:
            self._notes.append(f"{self._test_name} holds {listed(filled)}, which solutions do not get")
        return test.drop_columns(list({*labels, *empty})), bool(filled)

    def _with_index_as_id(
        self, test: pa.Table, sample: pa.Table, name: str
    ) -> tuple[pa.Table, dict[str, str | None]]:
        """pandas writes ids in a first column with no name, which is otherwise left out."""
        if self._test_name:
            with suppress(UserError):  # there is no such column
                index = self.reader.read(self._test_name, header=True, columns=(name, *test.column_names))[0]
                if is_among(comparable(sample[name]), comparable(index)).all():
                    return test.add_column(0, name, index), {name: name}
        return test, {name: None}

    def _labelled(self, train: pa.Table, targets: Sequence[str], known: Sequence[str]) -> pa.Table:
        labelled = labelled_rows(train, targets, known)
        if not len(labelled):
            raise UserError(
                f"no row of {self._train_name} has a label in {listed(targets)}; name the column to "
                "predict in competition.target"
            )
        if len(labelled) < len(train):
            self._notes.append(f"{len(train) - len(labelled):,} training rows with no label are left out")
        return labelled

    def _check_dates(self, train: pa.Table, test: pa.Table) -> None:
        """A spreadsheet may save dates as numbers of days, which no solution could compare with dates."""
        tables = [(self._train_name, train), (self._test_name, test)]
        for name in shared_columns(test, train):
            for (dated_name, dated), (other_name, other) in tables, tables[::-1]:
                if all_match(dated[name][:1], DATE) and as_numbers(other[name]) is not None:
                    raise UserError(
                        f"the column {name!r} holds dates in {dated_name} but numbers in {other_name}; "
                        "save it as dates in both"
                    )

    def _learnable(self, test: pa.Table, train: pa.Table, ids: Collection[str]) -> pa.Table:
        """Without the columns that held-back rows could not have."""
        unknown = [name for name in own_columns(test, train) if name not in ids]
        if len(unknown) > test.num_columns / 2 or (unknown and len(unknown) >= test.num_columns - 1):
            raise UserError(
                f"{self._test_name} has columns that {self._train_name} lacks ({listed(unknown)}); give them "
                "the same names, or name the right tables in competition.train and competition.test"
            )
        if unknown:
            self._notes.append(f"Only {self._test_name} has {listed(unknown)}, which solutions do not get")
        return test.drop_columns(unknown)


def _ids_as_test(train: pa.Table, sample: pa.Table, named: Sequence[str]) -> pa.Table:
    """With no test table, the sample's ids name the test's files. They get the training table's name."""
    others = [name for name in sample.column_names if not find_name(name, named)] or sample.column_names
    name = next((name for name in others if count_distinct(sample[name]) == len(sample)), others[0])
    theirs = find_name(name, train.column_names) or next(
        (
            each
            for each in train.column_names
            if each not in named and count_distinct(train[each]) == len(train)
        ),
        name,
    )
    return pa.table({theirs: sample[name]})


def _placeholders(sample: pa.Table, length: int, ids: Mapping[str, pa.Array]) -> pa.Table:
    """A sample with these ids, which repeats the first row's values in its other columns."""
    return pa.table({name: pa.repeat(sample[name][0], length) for name in sample.column_names} | dict(ids))


def _is_empty(cells: pa.Array) -> bool:
    return not len(without_missing(cells[:100])) and not len(without_missing(cells))
