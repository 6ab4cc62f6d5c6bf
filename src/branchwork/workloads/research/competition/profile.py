"""What the model is told about the data."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from branchwork.workloads.research.competition.column_summaries import (
    differences,
    distribution,
    quoted_cell,
    summary,
)
from branchwork.workloads.research.competition.columns import (
    as_numbers,
    evenly_spaced,
)
from branchwork.workloads.research.competition.inputs import Layout, lay_out
from branchwork.workloads.research.competition.media import describe_file
from branchwork.workloads.research.competition.model import Competition, FileColumn

_MOST_ROWS = 100_000
_MOST_CELLS = 5_000_000
_SHORTEST_RUN = 8
_COLUMNS_ROOM = 9000
"""Characters for the columns' lines. A wider table gets shorter lines, and then only names."""
_NAMES_ROOM = 12_000
_NARROW_TABLE = 30
"""Up to this many columns, each gets a line of its own."""
_MOST_FILES = 12


def profile(competition: Competition, rows: Sequence[int]) -> str:
    """Markdown on the files, columns and labels, from only these labelled rows and the real test."""
    layout = lay_out(competition, rows, None)
    train, test = layout.tables["train.csv"], competition.test
    most = max(min(_MOST_ROWS, _MOST_CELLS // train.num_columns), 100)
    note = [f"These figures are from at most {most:,} rows of each table."] * (
        max(len(train), len(test)) > most
    )
    sections = {
        "Files in input/": _files(competition, layout, rows),
        "Target": _targets(competition, train),
        "Submission": _submission(competition),
        "Columns": [*note, *_columns(competition, evenly_spaced(train, most), evenly_spaced(test, most))],
        "First rows of train.csv": [_first_lines(train, 3)],
    }
    return "\n\n".join(f"### {title}\n" + "\n".join(lines) for title, lines in sections.items())


def _files(competition: Competition, layout: Layout, rows: Sequence[int]) -> Iterator[str]:
    yield "Every table is UTF-8 and comma-separated, with a header. The numbers of rows differ between runs."
    tables = list(layout.tables.items())
    for number, (name, table) in enumerate(tables[:_MOST_FILES]):
        line = f"- {name}: {len(table):,} rows, {table.num_columns:,} columns"
        if number >= 3:
            part = evenly_spaced(table, 1000)
            line += ": " + _within((f"{n} ({summary(part[n], 2)})" for n in table.column_names), 700, "; ")
        yield line
    if others := tables[_MOST_FILES:]:
        yield f"- {_within((name for name, _ in others), 500)}"
    yield "- description.md: the task's description"
    for name in competition.extra_files[:_MOST_FILES]:
        yield f"- {name}: {describe_file(competition.folder / name)}"
    if more := Counter(posixpath.dirname(name) or "." for name in competition.extra_files[_MOST_FILES:]):
        yield f"- more files: {_within((f'{count:,} in {folder}/' for folder, count in more.items()), 500)}"
    if competition.embedded:
        yield "- embedded/: the files whose paths within input/ are in the tables' cells"
    for column in competition.file_columns[:4]:
        yield from _row_files(competition, column, rows)


def _row_files(competition: Competition, column: FileColumn, rows: Sequence[int]) -> Iterator[str]:
    yield f"- The column {column.name} names files. They lie as shown here, whatever the description says:"
    for table, name, files, among in (
        (competition.train, "train.csv", column.train, rows),
        (competition.test, "test.csv", column.test, range(len(competition.test))),
    ):
        having = [row for row in among if files[row]]
        endings = Counter(posixpath.splitext(file.name)[1] for row in having for file in files[row])
        counts = _within((f"{count:,} {ending or 'other'}" for ending, count in endings.most_common()), 100)
        lacking = f"; {len(among) - len(having):,} rows have none" * (len(having) < len(among))
        yield f"  - for {name}: {counts} files{lacking}"
        for row in having[:: max(len(having) // 3, 1)][:3]:
            shown = (
                f"input/{f.name} ({describe_file(competition.folder / f.source)})" for f in files[row][:3]
            )
            more = f" and {len(files[row]) - 3} more" * (len(files[row]) > 3)
            yield f"    - {quoted_cell(table[column.name][row].as_py(), 100)}: {', '.join(shown)}{more}"


def _targets(competition: Competition, train: pa.Table) -> Iterator[str]:
    lines = [f"- {name}: {distribution(train[name])}" for name in competition.targets]
    yield _within(lines, 2500, "\n")


def _submission(competition: Competition) -> Iterator[str]:
    yield "One line for each row of test.csv, in the same order, with the sample's columns:"
    for name in competition.ids:
        column = competition.id_columns.get(name)
        source = f"the column {column} of test.csv" if column else "not in test.csv; copy it from the sample"
        yield f"- {name}: {source}"
    if competition.classes:
        pairs = zip(competition.predicted, competition.classes, strict=True)
        shown = _within((name if name == label else f"{name} for {label}" for name, label in pairs), 800)
        count, target = len(competition.classes), competition.targets[0]
        yield f"- a column for each of the {count} classes of {target}: {shown}"
    else:
        pairs = zip(competition.predicted, competition.targets, strict=True)
        yield _within((f"- {name}: the prediction of {target}" for name, target in pairs), 800, "\n")
    yield "The sample's values are placeholders. It starts:"
    yield _first_lines(competition.sample, 2)


def _columns(competition: Competition, train: pa.Table, test: pa.Table) -> list[str]:
    names = [name for name in train.column_names if name not in competition.targets]
    numeric = {name for name in names if as_numbers(pc.unique(train[name])) is not None}
    tested = set(test.column_names)

    def kind(name: str) -> tuple[str, bool]:
        return re.sub(r"\d+$", "", name) if name in numeric else name, name in tested

    runs = [list(run) for _, run in groupby(names, kind)]
    if len(names) <= _NARROW_TABLE:
        runs = [[name] for name in names]
    groups = [each for run in runs for each in ([run] if len(run) >= _SHORTEST_RUN else [[n] for n in run])]
    for detail in (5, 3, 1) if len(groups) < _COLUMNS_ROOM / 30 else ():
        lines = [_line(group, train, test, detail) for group in groups]
        if sum(map(len, lines)) <= _COLUMNS_ROOM:
            return lines
    by_kind: dict[str, list[str]] = {}
    for group in groups:
        title = ("numbers" if group[0] in numeric else "text") + ", not in test.csv" * (not kind(group[0])[1])
        by_kind.setdefault(title, []).append(_title(group))
    return [f"- {title}: {_within(each, _NAMES_ROOM // len(by_kind))}" for title, each in by_kind.items()]


def _title(group: Sequence[str]) -> str:
    if len(group) == 1:
        return group[0][:100]
    ends = [int(found[0]) for name in group if (found := re.search(r"\d+$", name))]
    gaps = "" if len(ends) == len(group) and set(np.diff(ends)) == {1} else ", not consecutive"
    return f"{group[0]}…{group[-1]} ({len(group)} columns{gaps})"


def _line(group: Sequence[str], train: pa.Table, test: pa.Table, detail: int) -> str:
    def cells(table: pa.Table) -> pa.Array:
        return pa.chunked_array([chunk for name in group for chunk in table[name].chunks], pa.string())

    ours = cells(train)
    line = f"- {_title(group)}: {summary(ours, detail)}"
    if test.schema.get_field_index(group[0]) < 0:
        return f"{line}; NOT in test.csv"
    notes = differences(ours, cells(test))
    return f"{line}; test: {', '.join(notes)}" if notes else line


def _first_lines(table: pa.Table, count: int) -> str:
    length = max(40, 400 // table.num_columns)
    rows = [table.column_names, *(row.values() for row in table[:count].to_pylist())]
    lines = [",".join(quoted_cell(cell, length) for cell in row) for row in rows]
    return "".join(f"\n    {line[:500]}{'…' * (len(line) > 500)}" for line in lines)


def _within(parts: Iterable[str], room: int, separator: str = ", ") -> str:
    """As many as fit in `room` characters, and at least one, with the number of the others."""
    parts = list(parts)
    ends = np.cumsum([len(part) + len(separator) for part in parts])
    count = max(int((ends <= room).sum()), 1)
    return separator.join(parts[:count] + [f"and {len(parts) - count:,} more"] * (len(parts) > count))
