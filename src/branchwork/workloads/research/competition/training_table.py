"""The training rows with their labels, which may be in a table of their own or in the names of folders."""

import posixpath
from collections.abc import Collection

import pyarrow as pa

from branchwork.errors import UserError
from branchwork.workloads.research.competition.ids import (
    is_id_name,
    positions,
    row_keys,
)
from branchwork.workloads.research.competition.listing import Listing
from branchwork.workloads.research.competition.names import find_name, is_table, side
from branchwork.workloads.research.competition.options import CompetitionOptions
from branchwork.workloads.research.competition.tables import TableReader


def read_training_table(
    listing: Listing,
    reader: TableReader,
    options: CompetitionOptions,
    sample: pa.Table,
    test: pa.Table | None,
    used: Collection[str | None],
) -> tuple[pa.Table, list[str]]:
    """The table and the files that it came from. `used` are the files of the sample and the test."""
    name = listing.rows("train")
    files = [name] if name else []
    paths = [path for path in listing.labels() if path not in (name, *used)]
    train = reader.read(name) if name else None
    features = test.column_names if test else sample.column_names[:1]
    wanted = options.target or [n for n in sample.column_names if not find_name(n, features)]

    def has_targets(table: pa.Table) -> bool:
        return any(find_name(each, table.column_names) for each in wanted or sample.column_names[1:])

    if train is not None and (not paths or (has_targets(train) and options.labels is None)):
        return train, files
    if not paths:
        return _from_class_folders(listing, sample), []
    tables = {path: reader.read(path) for path in paths}
    fitting = [path for path in paths if has_targets(tables[path])]
    if train is not None and not fitting and options.labels is None:
        own = [n for n in train.column_names if not find_name(n, features) and not is_id_name(n)]
        if own and all(len(table) != len(train) for table in tables.values()):
            return train, files  # the other table gives the classes' names
    path = listing.only(fitting or paths, "labels")
    return _joined(train, tables[path], name, path) if name else tables[path], [*files, path]


def _joined(train: pa.Table, labels: pa.Table, train_name: str, name: str) -> pa.Table:
    shared = {own: found for own in labels.column_names if (found := find_name(own, train.column_names))}
    if shared:
        keys = row_keys(train, shared.values(), train_name)
        labels = labels.take(positions(keys, row_keys(labels, shared, name))).drop_columns(list(shared))
    elif len(labels) != len(train) or any(map(is_id_name, labels.column_names)):
        raise UserError(
            f"the rows of {name} cannot be matched with those of {train_name}; give their id "
            "columns the same name, or name the right table in competition.labels"
        )
    for column in labels.column_names:
        train = train.append_column(column, labels[column].fill_null(""))
    return train


def _from_class_folders(listing: Listing, sample: pa.Table) -> pa.Table:
    """A row for each file such as train/cat/1.png."""
    paths = [path.split("/") for path in listing.files if not is_table(path)]
    paths = [parts for parts in paths if len(parts) > 2 and side(parts[-3]) == "train"]
    if len({parts[-2] for parts in paths}) < 2 or sample.num_columns < 2:
        raise listing.missing("training table such as train.csv, nor a folder for each class", "train")
    names = ["/".join(parts[-2:]) for parts in paths]
    if not posixpath.splitext(sample[0][0].as_py())[1]:
        names = [posixpath.splitext(name)[0] for name in names]
    target = sample.column_names[1] if sample.num_columns == 2 else "label"
    return pa.table({sample.column_names[0]: names, target: [parts[-2] for parts in paths]})
