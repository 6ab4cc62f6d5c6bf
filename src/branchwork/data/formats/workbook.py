"""Excel workbooks: one sheet, read as the table of text that saving it as CSV would give."""

import datetime
import re
import warnings
from collections.abc import Iterator
from logging import getLogger
from typing import Any

from branchwork.data.formats.opened import OpenedFile
from branchwork.data.formats.table import TableRow, filled, table_items
from branchwork.data.items import Item
from branchwork.errors import UserError, suggestion


def read_workbook(file: OpenedFile) -> Iterator[tuple[str, Item]]:
    """The items of the one visible sheet that holds a table, or of the sheet that the options name."""
    try:
        with warnings.catch_warnings(action="ignore"):  # they are about styles and charts
            sheets = _filled_sheets(file)
    except UserError:
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML parsers raise
        raise UserError(f"{file.name} cannot be read as an Excel workbook: {error}") from None
    if len(sheets) > 1:
        several = f"{file.name} has several sheets ({', '.join(map(repr, sheets))})"
        sheets = {title: rows for title, rows in sheets.items() if _is_table(rows)}
        if len(sheets) != 1:
            raise UserError(f"{several}; name one with the sheet option")
        message = "%s, of which only %r is a table and is read; the sheet option chooses one"
        getLogger(__name__).warning(message, several, *sheets)
    for rows in sheets.values():
        width = max(len(cells) for _, cells in rows)
        padded = ((number, cells + [""] * (width - len(cells))) for number, cells in rows)
        yield from table_items(padded, file, unit="row")


def _is_table(rows: list[TableRow]) -> bool:
    """Notes fill one row or one column."""
    return sum(len(cells) - cells.count("") > 1 for _, cells in rows) > 1


def _filled_sheets(file: OpenedFile) -> dict[str, list[TableRow]]:
    from openpyxl import load_workbook

    results, formulas = (load_workbook(file.stream, read_only=True, data_only=only) for only in (True, False))
    sheets = {sheet.title: sheet for sheet in results.worksheets}
    if (wanted := file.options.sheet) is not None and wanted not in sheets:
        raise UserError(f"{file.name} has no sheet {wanted!r}; {suggestion(wanted, sheets)}")
    titles = [wanted] if wanted else [title for title in sheets if sheets[title].sheet_state == "visible"]
    return {title: rows for title in titles if (rows := list(_rows(sheets[title], formulas[title], file)))}


def _rows(results: Any, formulas: Any, file: OpenedFile) -> Iterator[TableRow]:
    for sheet in (results, formulas):
        sheet.reset_dimensions()  # some programs record too small a size, which would cut the table short
    for number, (row, as_typed) in enumerate(zip(results.rows, formulas.rows, strict=True), start=1):
        if number <= file.options.skip_rows:
            continue
        for cell, typed in zip(row, as_typed, strict=True):
            if typed.data_type == "f" and cell.value is None and cell.data_type == "n":
                raise UserError(
                    f"{file.name}, cell {typed.coordinate}: the formula has no saved result; "
                    "open the workbook in a spreadsheet program and save it again"
                )
        if filled(cells := [_text(cell) for cell in row]):
            yield number, cells


def _text(cell: Any) -> str:
    from openpyxl.utils.escape import unescape

    match value := cell.value:
        case None:
            return ""
        case str():
            return str(unescape(value)).replace("\r\n", "\n")
        case bool():
            return str(value).upper()
        case datetime.datetime() if value.time() == datetime.time():
            return value.date().isoformat()
        case datetime.date() | datetime.time():
            return value.isoformat()
        case int() if re.fullmatch("0+", cell.number_format):
            return str(value).zfill(len(cell.number_format))  # an id shown as 007
        case float():
            return f"{value:.15g}"  # the digits that Excel keeps
    return str(value)
