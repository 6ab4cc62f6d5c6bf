"""CSV and TSV: a header, then one item a row, with every cell kept as text."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice, pairwise
from typing import BinaryIO

from branchwork.data.items import MAX_ITEM_BYTES, TOO_LARGE, Item
from branchwork.errors import UserError

_SEPARATORS = ",;\t|"
_SAMPLE_LINES = 200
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
        yield from _name_cells(_read_rows(chain(sample, text), separator, name), name)


def _find_separator(sample: list[str], name: str, prefer_tabs: bool) -> str:
    """The separator that cuts most rows into one number of cells.

    `csv.Sniffer` will not do: it takes the commas in a semicolon file's sentences for separators.
    """
    agreeing, cuts_header = {}, set()
    for separator in _SEPARATORS:
        try:
            widths = [len(row) for row in csv.reader(sample, delimiter=separator) if _filled(row)]
        except csv.Error:
            continue  # reading the rows meets the same error, and knows its line
        width, count = Counter(widths).most_common(1)[0] if widths else (0, 0)
        if widths and widths[0] > 1:
            cuts_header.add(separator)
        if separator in cuts_header or (width > 1 and count > len(widths) / 2):
            agreeing[separator] = count if width > 1 else 0
    best = [s for s, count in agreeing.items() if count == max(agreeing.values())]
    if prefer_tabs and (not best or "\t" in best):
        return "\t"
    best = [s for s in best if s in cuts_header] or best[:1] or [","]
    if len(best) > 1:
        raise UserError(
            f"{name}: the separator could be {best[0]!r} or {best[1]!r}; "
            f"say which in a first line such as sep={best[1]}"
        )
    return best[0]


def _read_rows(lines: Iterable[str], separator: str, name: str) -> Iterator[tuple[int, list[str]]]:
    """The rows that hold anything, each with the line on which it starts."""
    reader = csv.reader(lines, delimiter=separator, strict=True)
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
    header_line, header = next(rows, (0, []))
    columns = [cell.strip() for cell in header]
    _check_columns([column for column in columns if column], f"{name}, line {header_line}")
    named = [(index, column) for index, column in enumerate(columns) if column]
    needed = named[-1][0] + 1 if named else 0
    for line, cells in rows:
        if cells == header and len(named) > 1:
            continue
        if len(cells) < needed:
            raise UserError(
                f"{name}, line {line} has {len(cells)} of the {needed} cells "
                f"that line {header_line} names; is it cut short, a note, or is line {header_line} a title?"
            )
        if len(cells) > len(named):
            for index, cell in enumerate(cells):
                if cell.strip() and (index >= needed or not columns[index]):
                    raise UserError(
                        f"{name}, line {header_line} has no name for column {index + 1}, which line {line} "
                        f"fills; {_HEADER_FIRST}, and a cell that holds the separator needs quotes"
                    )
        yield f"{name}, line {line}", {column: cells[index] for index, column in named}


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
