"""Reading numbers as people and spreadsheets spell them, such as 1.234,5."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from branchwork.errors import UserError
from branchwork.workloads.research.competition.columns import (
    all_match,
    holds_any,
    is_missing,
    replaced,
    without_missing,
)

_SPACES = " \xa0\u202f\u2009'\u2019"
_MARKS = {"point": (".", ","), "comma": (",", ".")}
"""Each decimal mark, and the mark that goes with it between thousands."""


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
