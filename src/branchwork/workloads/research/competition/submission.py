"""Reading the files that a candidate wrote, which are not trusted."""

import os
import stat
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from branchwork.workloads.research.competition.cells import classes_in, numbers, some, speller
from branchwork.workloads.research.competition.model import Competition
from branchwork.workloads.research.running.limits import Crash

_INDEX_NAMES = ("", "Unnamed: 0", "index")
_SPARE_BYTES = 2**24
_CELL_BYTES = 100


def read_submission(file: Path, sample: pa.Table, competition: Competition) -> pa.Table:
    """The file's texts, in the sample's order of rows and columns and with its ids.

    Raises:
        Crash: It is missing, no plain file, too large or no CSV, or its columns or ids are not the sample's.
    """
    table = _read(file, sample.column_names, len(sample), competition)
    if sorted(table.column_names) != sorted(sample.column_names):
        missing = [name for name in sample.column_names if name not in table.column_names]
        extra = list((Counter(table.column_names) - Counter(sample.column_names)).elements())
        faults = [
            f"{what} {some(names)}" for what, names in [("lacks", missing), ("has extra", extra)] if names
        ]
        raise Crash(
            f"the header of {file.name} {' and '.join(faults)}; "
            f"it must have the columns of input/sample_submission.csv: {some(sample.column_names, 20)}"
        )
    return _in_order(table, sample, competition.ids, file.name).select(sample.column_names)


def read_probabilities(file: Path, sample: pa.Table, competition: Competition) -> pa.Table | None:
    """The ids and a column for each class of the target, in the sample's order; None if the file is unfit.

    A class that the file leaves out, as a model does that never saw it, has a probability of 0.
    """
    if len(competition.targets) > 1 or not file.exists():
        return None
    ids, classes = competition.ids, classes_in(competition.train[competition.targets[0]])[0]
    try:
        table = _read(file, [*ids, *classes], len(sample), competition)
        names = table.column_names
        if (
            len(set(names)) < len(names)
            or not set(ids) < set(names) <= {*ids, *classes}
            or {*ids} & {*classes}
        ):
            return None
        table = _in_order(table, sample, ids, file.name)
    except Crash:
        return None
    for label in set(classes) - set(names):
        table = table.append_column(label, pa.repeat("0", len(table)))
    values = np.column_stack([numbers(table[label]) for label in classes])
    usable = ((values >= 0) & (values <= 1 + 1e-6)).all() and values.any(axis=1).all()
    return table.select([*ids, *classes]) if usable else None


def _read(file: Path, columns: list[str], rows: int, competition: Competition) -> pa.Table:
    """Every cell as text, under names that are spelled as in `columns`, without an index from pandas."""
    row_bytes = competition.train.select(competition.targets).nbytes // len(competition.train)
    row_bytes += competition.sample.nbytes // max(len(competition.sample), 1)
    data = _bytes(file, _SPARE_BYTES + rows * (len(columns) * _CELL_BYTES + 10 * row_bytes))
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data + b"\n"),
            pyarrow.csv.ReadOptions(autogenerate_column_names=True, block_size=_SPARE_BYTES),
            pyarrow.csv.ParseOptions(newlines_in_values=True),
            pyarrow.csv.ConvertOptions(column_types={f"f{i}": pa.string() for i in range(len(columns) + 1)}),
        )
    except pa.ArrowException as error:
        raise Crash(f"{file.name} cannot be read as a CSV file in UTF-8: {error!s:.300}") from None
    spell = speller(columns)
    names = [spell(str(column[0].as_py())) for column in table.columns]
    table = table.rename_columns(names)[1:]
    stray = names[0] in _INDEX_NAMES and names.count(names[0]) > columns.count(names[0])
    return table.remove_column(0) if stray else table


def _bytes(file: Path, most: int) -> bytes:
    try:
        if not stat.S_ISREG(file.lstat().st_mode):
            raise Crash(f"{file.name} must be a plain file, not a link, a folder or a pipe")
        with os.fdopen(os.open(file, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as stream:
            if (size := os.fstat(stream.fileno()).st_size) > most:
                raise Crash(f"{file.name} has {size:,} bytes, and these rows may take at most {most:,}")
            return stream.read(size)
    except FileNotFoundError:
        raise Crash(f"the program wrote no {file.name} in its working folder") from None
    except OSError as error:
        raise Crash(f"{file.name} cannot be read: {error.strerror}") from None


def _in_order(table: pa.Table, sample: pa.Table, ids: tuple[str, ...], name: str) -> pa.Table:
    """If the sample repeats an id, its lines are matched in turn."""
    if not ids and len(table) != len(sample):
        raise Crash(
            f"{name} has {len(table):,} rows, but must have {len(sample):,}: "
            "one for each row of input/test.csv, in that order"
        )
    if all(table[column].equals(sample[column]) for column in ids):
        return table
    by_id = [(column, "ascending") for column in ids]
    if len(table) == len(sample):
        ordered = table.sort_by(by_id).take(np.argsort(pc.sort_indices(sample, by_id)))
        if all(ordered[column].equals(sample[column]) for column in ids):
            return ordered
    return _by_respelled_ids(table, sample, ids, name)


def _by_respelled_ids(table: pa.Table, sample: pa.Table, ids: tuple[str, ...], name: str) -> pa.Table:
    wanted = [sample[column].to_pylist() for column in ids]
    given = [
        map(speller(known), table[column].to_pylist()) for column, known in zip(ids, wanted, strict=True)
    ]
    lines: dict[tuple[str, ...], list[int]] = defaultdict(list)
    for line, key in enumerate(zip(*given, strict=True)):
        lines[key].append(line)
    keys = list(zip(*wanted, strict=True))
    due = Counter(keys)
    faults = {
        "lacks": [key for key, count in due.items() if len(lines.get(key, ())) < count],
        "repeats": [key for key, found in lines.items() if len(found) > due[key] > 0],
        "has the unknown": [key for key in lines if key not in due],
    }
    if any(faults.values()):
        told = (f"{what} {some([*map(','.join, found)], 3)}" for what, found in faults.items() if found)
        raise Crash(
            f"the ids in {name} ({some(ids)}) must be the {len(sample):,} in input/sample_submission.csv, "
            f"but it {'; it '.join(told)}. Read that file when the program runs, with its ids as text"
        )
    table = table.take([lines[key].pop(0) for key in keys])
    for column in ids:
        table = table.set_column(table.column_names.index(column), column, sample[column])
    return table
