"""A line of the profile on one column: its kind, its values, and how the test's differ."""

import json
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from branchwork.workloads.research.competition.columns import (
    DATE,
    MISSING,
    all_match,
    as_numbers,
    comparable,
    count_distinct,
    is_among,
)

_MOST_CLASSES = 30


def distribution(labels: pa.Array) -> str:
    values, count = as_numbers(labels), count_distinct(labels)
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


def summary(cells: pa.Array, detail: int) -> str:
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
            text += f", such as {', '.join(map(quoted_cell, filled[: min(detail, 2)].to_pylist()))}"
        else:
            text += f": {_commonest(cells.filter(pc.not_equal(cells, '')), detail)}"
    if share := _missing(cells, is_numeric=figures is not None):
        marks = [mark for mark in ("?", "-", ".") if figures is not None and mark in values.to_pylist()]
        text += f", {_percent(share)} missing" + "".join(f" as {mark}" for mark in marks)
    return text


def differences(ours: pa.Array, theirs: pa.Array) -> list[str]:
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
    return (
        f". {quoted_cell(found[0])} is a class; in pandas, read it with keep_default_na=False"
        if found
        else ""
    )


def _commonest(cells: pa.Array, most: int) -> str:
    counts = pc.value_counts(cells)
    order = np.argsort(-np.asarray(counts.field("counts")), kind="stable")[:most]
    top = counts.take(order).to_pylist()
    text = ", ".join(f"{quoted_cell(each['values'])} {_percent(each['counts'] / len(cells))}" for each in top)
    return text + ", …" * (len(counts) > most)


def _percent(share: float) -> str:
    return "<0.1%" if share < 0.001 else f"{share:.0%}" if 0.1 <= share <= 0.99 else f"{share * 100:.3g}%"


def quoted_cell(cell: str, length: int = 40) -> str:
    """On one line, and in quotes unless it is a plain word."""
    cut = cell if len(cell) <= length else f"{cell[:length]}…"
    return cut if re.fullmatch(r"[\w./+:-]*", cut) else json.dumps(cut, ensure_ascii=False)
