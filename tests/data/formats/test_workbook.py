import datetime

import pytest
from openpyxl import Workbook

from branchwork.errors import UserError


@pytest.fixture
def save_book(tmp_path):
    def save_book(change=lambda book: None, **sheets):
        book = Workbook()
        for title, rows in sheets.items():
            sheet = book.create_sheet(title)
            for row in rows:
                sheet.append(row)
        change(book)
        book.save(tmp_path / "book.xlsx")
        return tmp_path / "book.xlsx"

    return save_book


def test_cells_become_the_text_that_a_csv_would_hold(save_book, read):
    def pad(book):
        book["data"]["A3"].number_format = "000"

    rows = [
        ["id", "price", "day", "at", "sold", "note"],
        [],
        [7, 0.1 + 0.2, datetime.date(2024, 2, 1), datetime.datetime(2024, 2, 1, 9, 30), True],
    ]
    assert read(save_book(pad, data=rows)) == [
        {
            "id": "007",
            "price": "0.3",
            "day": "2024-02-01",
            "at": "2024-02-01T09:30:00",
            "sold": "TRUE",
            "note": "",
        }
    ]


def test_one_of_several_sheets_must_be_named(save_book, read):
    book = save_book(notes=[["by", "me"], ["on", "Monday"]], data=[["Title"], ["q", "a"], ["x", "y"]])
    with pytest.raises(UserError, match=r"several sheets \('notes', 'data'\).*sheet option"):
        read(book)
    with pytest.raises(UserError, match="no sheet 'date'; did you mean 'data'"):
        read(book, sheet="date")
    with pytest.raises(UserError, match=r"row 1 has no name for column 2.*skip_rows"):
        read(book, sheet="data")
    assert read(book, sheet="data", skip_rows=1) == [{"q": "x", "a": "y"}]


def test_a_sheet_of_notes_is_left_out_with_a_warning(save_book, read, caplog):
    assert read(save_book(notes=[["About"], ["this"]], data=[["q", "a"], ["x", "y"]])) == [
        {"q": "x", "a": "y"}
    ]
    assert "only 'data' is a table" in caplog.text


def test_a_formula_without_a_result_is_not_read_as_empty(save_book, read):
    with pytest.raises(UserError, match="cell B2: the formula has no saved result"):
        read(save_book(data=[["a", "b"], [1, "=A2*2"]]))


def test_a_damaged_workbook_is_refused(save, read):
    with pytest.raises(UserError, match=r"book\.xlsx cannot be read as an Excel workbook"):
        read(save("book.xlsx", b"PK"))


def test_a_workbook_beside_other_shards_is_left_out_with_a_warning(items, save_book, save, read, caplog):
    save_book(codebook=[["id"], ["the number of the dish"]])
    assert read(save("all.jsonl", items).parent) == items
    assert "book.xlsx is left out" in caplog.text
