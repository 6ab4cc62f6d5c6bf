"""Turning a table's rows of text into items: finding the header, and the rows that are not items.

Nothing that could be data is dropped unseen. So a short row, a last row of totals, a filled column with no
name, and a title that is not clearly marked as one are refused.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, islice, takewhile
from logging import getLogger

from branchwork.data.formats.header import YEAR, value_among_names
from branchwork.data.formats.opened import OpenedFile
from branchwork.data.items import Item
from branchwork.errors import UserError

TableRow = tuple[int, list[str]]
"""The number of the line on which a row starts, and its cells."""

SAMPLE_ROWS = 200
_NUMBER_OR_DATE = re.compile(r"[-+]?\.?\d[\d.,:/-]*([eE][-+]?\d+)?")
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)
_MOST_TITLE_ROWS = 20
_SKIP_TITLE = "the skip_rows option leaves out a title, or a row of group names, above the header"
_SAY_HEADER = "set the header option to true if it names the columns, or to false if it is an item"

_log = getLogger(__name__)


def table_items(rows: Iterator[TableRow], file: OpenedFile, unit: str = "line") -> Iterator[tuple[str, Item]]:
    """One object for each row. Repeats of the header and columns with neither name nor values are left out.

    `unit` is what messages call a row.
    """
    if file.options.header is None and file.options.columns is None:
        rows = _without_title(rows, file.name, unit)
    if (first := next(rows, None)) is None:
        return
    (top, header), options, at = first, file.options, f"{file.name}, {unit}"
    names = [cell.strip() for cell in header]
    if any("\0" in name for name in names):
        raise UserError(f"{at} {top}: this is not UTF-8 text; save it as UTF-8, or set the encoding option")
    has_header = options.header
    if has_header is None:
        has_header = options.columns is None or names == list(options.columns)
    if not has_header:
        rows, names = chain([first], rows), [f"column_{n}" for n in range(1, len(header) + 1)]
    columns = {index: name for index, name in enumerate(options.columns or names) if name}
    if repeated := [name for name, count in Counter(columns.values()).items() if count > 1]:
        raise UserError(
            f"{at} {top}: two columns are named {repeated[0]!r}; give names with the columns option"
        )
    if has_header and options.header is None and options.columns is None:
        sample = list(islice(rows, SAMPLE_ROWS))
        whole = [row for row in sample if len(row[1]) == len(header)]
        _check_header(columns, whole, f"{at} {top}")
        below = [row for row in whole if row[1] != header]
        if all(_filled_indices(cells) <= {0, *columns} for _, cells in below):  # or else it is refused below
            _check_first_item(columns, below, at)
        rows = chain(sample, rows)
    allowed = set(columns)
    if has_header and min(columns, default=0) == 1:  # pandas and R write their index first, with no name
        rows = iter(body := list(rows))
        if not all(re.fullmatch(r"\d*", cells[0].strip()) for _, cells in body):
            columns = {0: "index" if "index" not in columns.values() else "column_1"} | columns
        allowed.add(0)

    width = max(columns, default=-1) + 1
    source = "the columns option" if options.columns else f"{unit} {top}"
    line, cells = top, list[str]()
    for line, cells in rows:
        if has_header and cells == header and len(columns) > 1:
            continue
        if len(cells) < width:
            raise UserError(
                f"{at} {line} has {len(cells)} of the {width} cells that {source} names; "
                f"is it cut short or a note, or is {unit} {top} a title? If so, {_SKIP_TITLE}"
            )
        if len(cells) > len(allowed) and (unnamed := _filled_indices(cells) - allowed):
            raise UserError(
                f"{file.name}, {source} has no name for column {min(unnamed) + 1}, which {unit} {line} "
                f"fills; {_SKIP_TITLE}, the columns option gives names, "
                "and a cell that holds the separator needs quotes"
            )
        yield f"{at} {line}", {name: cells[index] for index, name in columns.items()}
    if _is_total(cells, len(columns)):
        raise UserError(f"{at} {line} looks like a row of totals, not an item; delete it")


def filled(cells: list[str]) -> bool:
    return any(map(str.strip, cells))


def _without_title(rows: Iterator[TableRow], name: str, unit: str) -> Iterator[TableRow]:
    """A title's rows fill only their first cell, and start with `#` or have a blank row below the last."""
    start = list(islice(rows, _MOST_TITLE_ROWS + 2))
    title = list(takewhile(lambda row: _filled_indices(row[1]) == {0}, start))
    if title and len(table := start[len(title) :]) > 1:
        (top, header), (second, cells) = table[:2]
        commented = all(cells[0].startswith("#") for _, cells in title)
        set_apart = top - title[-1][0] > second - top
        if (commented or set_apart) and len(header) == len(cells) and len(_filled_indices(header)) > 1:
            _log.warning(
                "%s: the text above %s %d is left out as a title; set the skip_rows option to %d to say so",
                *(name, unit, top, top - 1),
            )
            start = table
    return chain(start, rows)


def _check_header(columns: dict[int, str], below: Sequence[TableRow], place: str) -> None:
    """Refuse a first row that could be an item, and warn of a lone year above numbers of another size."""
    if (name := value_among_names(columns, [cells for _, cells in below])) is not None:
        raise UserError(
            f"{place}: {name:.60} looks like a value, not a name; {_SAY_HEADER}. "
            "The columns option gives names, and skip_rows leaves out a title"
        )
    if len(years := list(filter(YEAR.fullmatch, columns.values()))) == 1:
        _log.warning("%s is read as the header, though %r could be a value; %s", place, *years, _SAY_HEADER)


def _check_first_item(columns: dict[int, str], below: Sequence[TableRow], at: str) -> None:
    """Warn of a first item that has no number in any column where all the others have one."""
    if len(below) < 4:
        return
    (line, first), *others = below
    numeric = [i for i in columns if all(_NUMBER_OR_DATE.fullmatch(cells[i].strip()) for _, cells in others)]
    if filled(values := [first[i] for i in numeric]) and not any(map(_NUMBER_OR_DATE.search, values)):
        _log.warning(
            "%s %d is read as an item, though it could be a row of units or a second header; "
            "delete it if so, or set the header option to true if not",
            at,
            line,
        )


def _is_total(cells: list[str], columns: int) -> bool:
    """A row that starts with a word such as "Total", and has gaps."""
    values = [cell.strip() for cell in cells if cell.strip()]
    return 0 < len(values) < columns and bool(_TOTAL.fullmatch(values[0]))


def _filled_indices(cells: list[str]) -> set[int]:
    return {index for index, cell in enumerate(cells) if cell.strip()}
