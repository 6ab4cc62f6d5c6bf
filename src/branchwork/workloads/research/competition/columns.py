"""Operations on whole columns of text, and reading numbers as people and spreadsheets spell them."""

import re
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from branchwork.errors import UserError

MISSING = ("", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT", "NULL", "null", "None", "?", "-", ".")
"""What stands for no value among numbers or dates. Among words, only the empty cell does."""

DATE = r"^\d{4}[-/]\d\d?[-/]\d|^\d\d?[-/.]\d\d?[-/.]\d{4}"
_MISSING = pa.array(MISSING)
_SPACES = " \xa0\u202f\u2009'\u2019"
_MARKS = {"point": (".", ","), "comma": (",", ".")}
"""Each decimal mark, and the mark that goes with it between thousands."""


def replaced(table: pa.Table, name: str, cells: pa.Array) -> pa.Table:
    return table.set_column(table.column_names.index(name), name, cells)


def shared_columns(table: pa.Table, other: pa.Table) -> list[str]:
    names = set(other.column_names)
    return [name for name in table.column_names if name in names]


def own_columns(table: pa.Table, other: pa.Table) -> list[str]:
    """The columns of `table` that `other` lacks."""
    names = set(other.column_names)
    return [name for name in table.column_names if name not in names]


def distinct(cells: pa.Array) -> int:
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


def plain_numbers(table: pa.Table, name: str, decimal: str | None) -> pa.Table:
    """The table with each column of numbers such as `1.234,5` or `1,234.5` written as `1234.5`.

    Args:
        table: Cells of text.
        name: What a message calls the table.
        decimal: `point` or `comma`, if the user has said which is the decimal mark.

    Raises:
        UserError: If a column could be read either way, and the other columns do not tell which.
    """
    if not any(holds_any(cells, b", '\xa0\xe2") and _possible_marks(cells) for cells in table.columns):
        return table
    possible = {column: _possible_marks(table[column]) for column in table.column_names}
    certain = {marks[0] for marks in possible.values() if len(marks) == 1}
    decimal = decimal or (certain.pop() if len(certain) == 1 else None)
    for column, marks in possible.items():
        cells = table[column]
        if not marks or (marks == ["comma"] and decimal == "point"):  # the latter holds lists, such as 1,2
            continue
        if "comma" in marks and decimal is None and holds_any(cells, b","):
            example = cells.filter(pc.match_substring(cells, ","))[0].as_py()
            raise UserError(
                f"{name}: in the column {column!r}, the comma in {example} may or may not mark decimals; "
                "set competition.decimal to comma if it does, or else to point"
            )
        mark, thousands = _MARKS[decimal if decimal in marks else marks[0]]
        bare = pc.replace_substring_regex(_trimmed(cells), f"[{thousands}{_SPACES}]", "")
        plain = pc.if_else(is_missing(cells), cells, pc.replace_substring(bare, mark, "."))
        table = replaced(table, column, plain)
    return table


def _possible_marks(cells: pa.Array) -> list[str]:
    """The decimal marks with which every cell is a number."""
    marks = list(_MARKS)
    for part in (cells[:100], cells):  # the first cells rule most columns of text out
        if len(values := without_missing(_trimmed(pc.unique(part)))):
            marks = [mark for mark in marks if all_match(values, _spelling(*_MARKS[mark]))]
        if not marks:
            break
    return marks


def _spelling(mark: str, thousands: str) -> str:
    whole, point = rf"\d+|[1-9]\d{{0,2}}([{thousands}{_SPACES}]\d{{3}})+", re.escape(mark)
    return rf"^[-+]?(({whole})({point}\d+)?|{point}\d+)([eE][-+]?\d+)?$"


def _trimmed(cells: pa.Array) -> pa.Array:
    return pc.replace_substring(pc.utf8_trim_whitespace(cells), "\u2212", "-")
