"""CSV and TSV: a header, then one item a row, with every cell kept as text."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice, pairwise
from typing import BinaryIO, NamedTuple

from branchwork.data.items import MAX_ITEM_BYTES, TOO_LARGE, Item
from branchwork.errors import UserError

_SEPARATORS = ",;\t|"
_SAMPLE_LINES = 200
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)
_HEADER_FIRST = "the first row must name the columns, with no title above it"


def read_delimited(file: BinaryIO, name: str, *, prefer_tabs: bool = False) -> Iterator[tuple[str, Item]]:
    """Blank rows, repeats of the header and columns with neither name nor values are left out."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ITEM_BYTES))
    with io.TextIOWrapper(file, encoding="utf-8-sig") as text:
        sample = list(islice(text, _SAMPLE_LINES))
        if sample and (declared := re.fullmatch(r"sep=(.)\n?", sample[0])):  # Excel's convention
            separator, sample[0] = declared[1], "\n"
        else:
            separator = _find_separator(sample, name, prefer_tabs)
        header = next(filter(str.strip, sample), "")
        spaced = 0 < header.count(separator) == header.count(f"{separator} ")  # typed as `a, b, c`
        # Files that were joined each bring a byte-order mark.
        lines = (line.lstrip("\ufeff") for line in chain(sample, text))
        yield from _name_cells(_read_rows(lines, name, separator, spaced), name)


def _find_separator(sample: list[str], name: str, prefer_tabs: bool) -> str:
    """`csv.Sniffer` will not do: it takes the commas in a semicolon file's sentences for separators."""
    fits = {separator: _fit(sample, separator) for separator in _SEPARATORS}
    best = [separator for separator, fit in fits.items() if fit == max(fits.values())]
    if prefer_tabs and "\t" in best:
        return "\t"
    if len(best) > 1 and fits[best[0]].cuts_header:
        raise UserError(
            f"{name}: the separator could be {best[0]!r} or {best[1]!r}; "
            f"say which in a first line such as sep={best[1]}"
        )
    return best[0]


class _Fit(NamedTuple):
    """How well a separator fits. Greater is better."""

    evenness: float = 0
    """The share of rows that it cuts into the same number of cells."""
    cuts_header: bool = False


def _fit(sample: list[str], separator: str) -> _Fit:
    try:
        widths = [len(row) for row in csv.reader(sample, delimiter=separator) if _filled(row)]
    except csv.Error:
        return _Fit()  # reading the rows meets the same error, and knows its line
    even_rows = max(Counter(width for width in widths if width > 1).values(), default=0)
    evenness = even_rows / max(len(widths), 1)
    if widths and widths[0] > 1:
        return _Fit(evenness, cuts_header=True)
    # An uncut header is a title if most rows are cut alike, and else the name of a single column.
    return _Fit(evenness) if evenness > 0.5 else _Fit()


def _read_rows(
    lines: Iterable[str], name: str, separator: str, spaced: bool
) -> Iterator[tuple[int, list[str]]]:
    """The rows that hold anything, each with the line on which it starts."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=spaced, strict=True)
    line = 1
    try:
        for cells in reader:
            if _filled(cells):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        bad_quote = 'a quoted cell does not end properly; a quote inside a cell is written ""'
        cause = TOO_LARGE if "field limit" in str(error) else bad_quote
        raise UserError(f"{name}, line {line}: {cause}") from None


def _name_cells(rows: Iterator[tuple[int, list[str]]], name: str) -> Iterator[tuple[str, Item]]:
    top, header = next(rows, (0, []))
    columns = {index: cell.strip() for index, cell in enumerate(header) if cell.strip()}
    _check_columns(list(columns.values()), f"{name}, line {top}")
    width = max(columns, default=-1) + 1
    line, cells = top, header
    for line, cells in rows:
        if cells == header and len(columns) > 1:
            continue
        if len(cells) < width:
            raise UserError(
                f"{name}, line {line} has {len(cells)} of the {width} cells that line {top} names; "
                f"is it cut short or a note, or is line {top} a title?"
            )
        if len(cells) > len(columns) and (unnamed := _filled_indices(cells) - columns.keys()):
            raise UserError(
                f"{name}, line {top} has no name for column {min(unnamed) + 1}, which line {line} fills; "
                f"{_HEADER_FIRST}, and a cell that holds the separator needs quotes"
            )
        yield f"{name}, line {line}", {column: cells[index] for index, column in columns.items()}
    if _is_total(cells, len(columns)):
        raise UserError(f"{name}, line {line} looks like a row of totals, not an item; delete it")


def _is_total(cells: list[str], columns: int) -> bool:
    """A row that starts with a word such as "Total", and has gaps."""
    values = [cell.strip() for cell in cells if cell.strip()]
    return 0 < len(values) < columns and bool(_TOTAL.fullmatch(values[0]))


def _check_columns(columns: list[str], place: str) -> None:
    if any("\0" in column for column in columns):
        raise UserError(f"{place}: this is not UTF-8 text; save it as UTF-8")
    if repeated := [column for column, count in Counter(columns).items() if count > 1]:
        raise UserError(f"{place}: two columns are named {repeated[0]!r}; {_HEADER_FIRST}")
    # Numbers name columns in a run (pixels, years). Any others are the data of a headless file.
    numbers = [column for column in columns if re.fullmatch(r"-?\d+(\.\d+)?", column)]
    if len(numbers) == 1 or any(float(b) - float(a) != 1 for a, b in pairwise(numbers)):
        raise UserError(f"{place}: {numbers[0]} looks like a value, not a name; {_HEADER_FIRST}")


def _filled(cells: list[str]) -> bool:
    return any(map(str.strip, cells))


def _filled_indices(cells: list[str]) -> set[int]:
    return {index for index, cell in enumerate(cells) if cell.strip()}
