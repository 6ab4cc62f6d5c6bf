"""Operations on whole columns of text."""

import re
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

MISSING = ("", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT", "NULL", "null", "None", "?", "-", ".")
"""What stands for no value among numbers or dates. Among words, only the empty cell does."""

DATE = r"^\d{4}[-/]\d\d?[-/]\d|^\d\d?[-/.]\d\d?[-/.]\d{4}"
_MISSING = pa.array(MISSING)


def replaced(table: pa.Table, name: str, cells: pa.Array) -> pa.Table:
    return table.set_column(table.column_names.index(name), name, cells)


def evenly_spaced(rows: pa.Table | pa.Array, most: int) -> pa.Table | pa.Array:
    """At most `most` rows of a table or a column, from all over it."""
    return rows if len(rows) <= most else rows.take(np.linspace(0, len(rows) - 1, most).astype(int))


def shared_columns(table: pa.Table, other: pa.Table) -> list[str]:
    names = set(other.column_names)
    return [name for name in table.column_names if name in names]


def own_columns(table: pa.Table, other: pa.Table) -> list[str]:
    """The columns of `table` that `other` lacks."""
    names = set(other.column_names)
    return [name for name in table.column_names if name not in names]


def count_distinct(cells: pa.Array) -> int:
    return int(pc.count_distinct(cells).as_py())


def all_match(cells: pa.Array, pattern: str) -> bool:
    return bool(pc.all(pc.match_substring_regex(cells, pattern)).as_py())


def is_among(cells: pa.Array, values: pa.Array) -> NDArray[np.bool_]:
    return np.asarray(pc.is_in(cells, pc.unique(values)), dtype=bool)


def is_missing(cells: pa.Array) -> NDArray[np.bool_]:
    return np.asarray(pc.is_in(cells, _MISSING), dtype=bool)


def without_missing(cells: pa.Array) -> pa.Array:
    return cells.filter(~is_missing(cells))


def as_numbers(cells: pa.Array) -> NDArray[np.float64] | None:
    """The cells as numbers, with NaN for the missing ones. None unless all the others are numbers."""
    missing = is_missing(cells)
    with suppress(pa.ArrowInvalid):
        return None if missing.all() else np.asarray(pc.if_else(missing, "nan", cells).cast(pa.float64()))
    return None


def comparable(cells: pa.Array) -> pa.Array:
    """The cells in a form in which 7, 007 and 7.0 are equal."""
    return pc.replace_substring_regex(pc.utf8_trim_whitespace(cells), r"^(-?)0*(\d+)(\.0*)?$", r"\1\2")


def with_booleans_of(other: pa.Table, table: pa.Table) -> pa.Table:
    """`table` with true and false spelled as in the same column of `other`. Excel saves True as TRUE."""
    for name in shared_columns(table, other):
        if all_match(other[name][:100], f"(?i)^(true|false|{'|'.join(map(re.escape, MISSING))})$"):
            cells = table[name]
            for text in pc.unique(other[name]).to_pylist():
                if text.lower() in ("true", "false"):
                    cells = pc.if_else(pc.equal(pc.utf8_lower(cells), text.lower()), text, cells)
            table = replaced(table, name, cells)
    return table


def holds_any(cells: pa.Array, characters: bytes) -> bool:
    """Whether any cell holds one of these bytes. Much quicker than a search cell by cell."""
    chunks = cells.chunks if isinstance(cells, pa.ChunkedArray) else [cells]
    for chunk in filter(len, chunks):
        _, offsets, content = chunk.buffers()
        start, end = np.frombuffer(offsets, np.int32)[[chunk.offset, chunk.offset + len(chunk)]]
        text = content[start:end].to_pybytes() if end > start else b""
        if any(character in text for character in characters):
            return True
    return False
