"""What the model is told about the data."""

import json
import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from branchwork.workloads.research.competition.columns import (
    DATE,
    MISSING,
    all_match,
    as_numbers,
    comparable,
    distinct,
    is_among,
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
_MOST_CLASSES = 30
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
        "Columns": [*note, *_columns(competition, _spread(train, most), _spread(test, most))],
        "First rows of train.csv": [_first_lines(train, 3)],
    }
    return "\n\n".join(f"### {title}\n" + "\n".join(lines) for title, lines in sections.items())


def _files(competition: Competition, layout: Layout, rows: Sequence[int]) -> Iterator[str]:
    yield "Every table is UTF-8 and comma-separated, with a header. The numbers of rows differ between runs."
    tables = list(layout.tables.items())
    for number, (name, table) in enumerate(tables[:_MOST_FILES]):
        line = f"- {name}: {len(table):,} rows, {table.num_columns:,} columns"
        if number >= 3:
            part = _spread(table, 1000)
            line += ": " + _within((f"{n} ({_summary(part[n], 2)})" for n in table.column_names), 700, "; ")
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
            yield f"    - {_shown(table[column.name][row].as_py(), 100)}: {', '.join(shown)}{more}"


def _targets(competition: Competition, train: pa.Table) -> Iterator[str]:
    lines = [f"- {name}: {_distribution(train[name])}" for name in competition.targets]
    yield _within(lines, 2500, "\n")


def _distribution(labels: pa.Array) -> str:
    values, count = as_numbers(labels), distinct(labels)
    if values is None or count <= _MOST_CLASSES or np.isnan(values).any():
        rarest = pc.min(pc.value_counts(labels).field("counts")).as_py()
        tail = f"; the rarest has {rarest:,} rows{_read_as_missing(labels)}"
        return f"{count:,} distinct: {_commonest(labels, _MOST_CLASSES)}{tail}"
    low, first, median, third, high = np.percentile(values, [0, 25, 50, 75, 100])
    skew = np.mean(((values - values.mean()) / (values.std() or 1)) ** 3)
    return (
        f"{count:,} distinct numbers, min {low:.6g}, quartiles {first:.6g}, {median:.6g}, {third:.6g}, "
        f"max {high:.6g}, mean {values.mean():.6g}, deviation {values.std():.6g}, skew {skew:.2f}"
    )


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
    if len(names) <= _MOST_CLASSES:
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
    line = f"- {_title(group)}: {_summary(ours, detail)}"
    if test.schema.get_field_index(group[0]) < 0:
        return f"{line}; NOT in test.csv"
    notes = _differences(ours, cells(test))
    return f"{line}; test: {', '.join(notes)}" if notes else line


def _summary(cells: pa.Array, detail: int) -> str:
    """The kind, the share that is missing, and the range or the `detail` commonest values."""
    values = pc.unique(cells)
    figures, filled = as_numbers(values), values.filter(pc.not_equal(values, ""))
    if not len(filled):
        return "empty"
    if figures is not None:
        figures = figures[~np.isnan(figures)]
        kind = "int" if (figures == figures.round()).all() else "float"
        zeros = " with leading zeros" * bool(pc.any(pc.match_substring_regex(values, r"^0\d")).as_py())
        text = f"{kind}{zeros} {figures.min():.7g} to {figures.max():.7g}, {len(figures):,} distinct"
    elif all_match(filled, DATE):
        text = f"date, {len(filled):,} distinct, {_dates(filled)}"
    else:
        lengths = np.asarray(pc.utf8_length(filled))
        text = f"text, {len(filled):,} distinct"
        if lengths.mean() > 30:
            text += f", median {np.median(lengths):.0f} and at most {lengths.max():,} characters"
        elif len(filled) > len(cells) / 2:
            text += f", such as {', '.join(map(_shown, filled[: min(detail, 2)].to_pylist()))}"
        else:
            text += f": {_commonest(cells.filter(pc.not_equal(cells, '')), detail)}"
    if share := _missing(cells, is_numeric=figures is not None):
        marks = [mark for mark in ("?", "-", ".") if figures is not None and mark in values.to_pylist()]
        text += f", {_percent(share)} missing" + "".join(f" as {mark}" for mark in marks)
    return text


def _differences(ours: pa.Array, theirs: pa.Array) -> list[str]:
    """How the test's cells differ from the training rows'."""
    known, values = pc.unique(ours), pc.unique(theirs)
    before, after = as_numbers(known), as_numbers(values)
    notes = []
    if before is not None and after is not None:
        low, high = np.nanmin(after), np.nanmax(after)
        margin = (np.nanmax(before) - np.nanmin(before)) / 10
        if low < np.nanmin(before) - margin or high > np.nanmax(before) + margin:
            notes.append(f"{low:.7g} to {high:.7g}")
    elif before is not None:
        notes.append("not all numbers")
    elif all_match(filled := values.filter(pc.not_equal(values, "")), DATE):
        notes.append(_dates(filled))
    elif unseen := (~is_among(comparable(theirs), comparable(known)) & np.not_equal(theirs, "")).mean():
        notes.append(f"{_percent(unseen)} unseen in train")
    gaps, own = (_missing(cells, is_numeric=before is not None) for cells in (theirs, ours))
    if gaps and (not own or abs(gaps - own) > 0.1):
        notes.append(f"{_percent(gaps)} missing")
    return notes


def _dates(values: pa.Array) -> str:
    if all_match(values, r"^\d{4}.\d\d.\d\d"):
        return f"{pc.min(values).as_py():.40} to {pc.max(values).as_py():.40}"
    return f"such as {values[0].as_py():.40} and {values[-1].as_py():.40}"


def _missing(cells: pa.Array, *, is_numeric: bool) -> float:
    return float(is_among(cells, pa.array(MISSING if is_numeric else [""])).mean())


def _read_as_missing(labels: pa.Array) -> str:
    found = pc.unique(labels.filter(is_among(labels, pa.array(MISSING)))).to_pylist()
    return f". {_shown(found[0])} is a class; in pandas, read it with keep_default_na=False" if found else ""


def _commonest(cells: pa.Array, most: int) -> str:
    counts = pc.value_counts(cells)
    order = np.argsort(-np.asarray(counts.field("counts")), kind="stable")[:most]
    top = counts.take(order).to_pylist()
    text = ", ".join(f"{_shown(each['values'])} {_percent(each['counts'] / len(cells))}" for each in top)
    return text + ", …" * (len(counts) > most)


def _percent(share: float) -> str:
    return "<0.1%" if share < 0.001 else f"{share:.0%}" if 0.1 <= share <= 0.99 else f"{share * 100:.3g}%"


def _shown(cell: str, length: int = 40) -> str:
    """On one line, and in quotes unless it is a plain word."""
    cut = cell if len(cell) <= length else f"{cell[:length]}…"
    return cut if re.fullmatch(r"[\w./+:-]*", cut) else json.dumps(cut, ensure_ascii=False)


def _first_lines(table: pa.Table, count: int) -> str:
    length = max(40, 400 // table.num_columns)
    rows = [table.column_names, *(row.values() for row in table[:count].to_pylist())]
    lines = [",".join(_shown(cell, length) for cell in row) for row in rows]
    return "".join(f"\n    {line[:500]}{'…' * (len(line) > 500)}" for line in lines)


def _within(parts: Iterable[str], room: int, separator: str = ", ") -> str:
    """As many as fit in `room` characters, and at least one, with the number of the others."""
    parts = list(parts)
    ends = np.cumsum([len(part) + len(separator) for part in parts])
    count = max(int((ends <= room).sum()), 1)
    return separator.join(parts[:count] + [f"and {len(parts) - count:,} more"] * (len(parts) > count))


def _spread(table: pa.Table, most: int) -> pa.Table:
    """At most `most` rows, from all over the table."""
    return table if len(table) <= most else table.take(np.linspace(0, len(table) - 1, most).astype(int))
