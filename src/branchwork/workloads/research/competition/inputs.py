"""Laying out `input/` for one run, with no label of a row that it may not train on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from branchwork.workloads.research.competition.columns import is_among, replaced
from branchwork.workloads.research.competition.model import Competition
from branchwork.workloads.research.competition.tables import write_csv
from branchwork.workloads.research.project import place_file


@dataclass(frozen=True)
class Layout:
    """What one run finds in `input/`, by path."""

    tables: dict[str, pa.Table]
    files: dict[str, Path | bytes]


def write_input(
    competition: Competition,
    to: Path,
    train_rows: Sequence[int],
    test_rows: Sequence[int] | None,
    *,
    link: bool = True,
) -> pa.Table:
    """Fill the folder `to`, and return its sample submission, which has a line for each test row in order.

    Args:
        competition: What `read_competition` gave.
        to: The run's `input/`.
        train_rows: The labelled rows for train.csv.
        test_rows: The labelled rows to give as test.csv, without their labels. None for the real test.
        link: Whether files may be hard links, which is safe only if the run cannot write to them.
    """
    layout = lay_out(competition, train_rows, test_rows)
    for name, table in layout.tables.items():
        write_csv(table, to / name)
    for name, source in layout.files.items():
        if isinstance(source, Path):
            place_file(source, to / name, link=link)
        else:
            (to / name).parent.mkdir(parents=True, exist_ok=True)
            (to / name).write_bytes(source)
    return layout.tables["sample_submission.csv"]


def lay_out(competition: Competition, train_rows: Sequence[int], test_rows: Sequence[int] | None) -> Layout:
    """What `write_input` writes for the same arguments."""
    train, test, sample = _take(competition.train, train_rows), competition.test, competition.sample
    held = None
    if test_rows is not None:
        held = _take(competition.train, test_rows)
        test, sample = _as_test(competition, held, test_rows)
    tables = {"train.csv": train, "test.csv": test, "sample_submission.csv": sample}
    files: dict[str, Path | bytes] = {"description.md": f"{competition.description}\n".encode()}
    files |= {name: competition.folder / name for name in competition.extra_files}
    files |= {
        name: competition.folder / path for name, path in _row_files(competition, train_rows, test_rows)
    }
    if competition.embedded:
        paths = pa.array(list(competition.embedded))
        for cells in (*train.columns, *test.columns):
            files |= {
                path: competition.embedded[path] for path in cells.filter(is_among(cells, paths)).to_pylist()
            }
    return Layout(tables | dict(_extra_tables(competition, train, test, held)), files)


def _take(table: pa.Table, rows: Sequence[int]) -> pa.Table:
    return table.take(np.asarray(rows, dtype=np.int64))


def _as_test(competition: Competition, held: pa.Table, rows: Sequence[int]) -> tuple[pa.Table, pa.Table]:
    """The held-back rows as a test table, and their sample. An id that they lack is counted up."""
    for column in competition.file_columns:
        held = replaced(held, column.name, column.cells_in_test.take(np.asarray(rows, dtype=np.int64)))
    real = competition.sample
    sample = {name: pa.repeat(real[name][0], len(held)) for name in real.column_names}
    for name in competition.ids:
        column_name = competition.id_columns.get(name)
        if column_name in held.column_names:
            sample[name] = held[column_name]
            continue
        start = 0 if real[name][0].as_py() == "0" else 1
        sample[name] = pa.array(np.arange(start, start + len(held))).cast(pa.string())
        if column_name:
            held = held.append_column(column_name, sample[name])
    return held.select(competition.test.column_names), pa.table(sample)


def _row_files(
    competition: Competition, train_rows: Sequence[int], test_rows: Sequence[int] | None
) -> Iterator[tuple[str, str]]:
    """Each file's path in `input/`, and in the competition's folder."""
    for column in competition.file_columns:
        yield from ((file.name, file.source) for row in train_rows for file in column.train[row])
        if test_rows is None:
            yield from ((file.name, file.source) for files in column.test for file in files)
        else:
            held = (file for row in test_rows for file in column.train[row])
            yield from ((file.name_in_test, file.source) for file in held if file.name_in_test)


def _extra_tables(
    competition: Competition, train: pa.Table, test: pa.Table, held: pa.Table | None
) -> Iterator[tuple[str, pa.Table]]:
    """The lines about held-back rows move from a table such as train_extra.csv to test_extra.csv."""
    for extra in competition.extra_tables:
        if extra.key is None:
            yield extra.name, extra.table
            continue
        own, theirs = extra.key
        yield extra.name, extra.table.filter(is_among(extra.table[own], train[theirs]))
        if (twin := extra.for_test) and held is None:
            yield twin.name, twin.table
        elif twin and held is not None:
            lines = extra.table.filter(is_among(extra.table[own], held[theirs]))
            lines = replaced(lines, own, test[theirs].take(pc.index_in(lines[own], held[theirs])))
            yield twin.name, lines.select(twin.table.column_names)
