import csv
import io

import pytest

from branchwork.errors import UserError


def table(items, separator=",", end="\n", **options):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator=end, **options)
    writer.writerows([items[0], *(item.values() for item in items)])
    return text.getvalue()


SAVED_FORMS = {
    "plain.csv": table,
    "plain.TSV": lambda items: table(items, "\t"),
    "tabs.csv": lambda items: table(items, "\t"),
    "pipes.csv": lambda items: table(items, "|"),
    "spreadsheet.csv": lambda items: "\ufeff" + table(items, ";", "\r\n") + ";;\r\n",
    "declared.csv": lambda items: "sep=;\n" + table(items, ";"),
    "old-mac.csv": lambda items: table(items, end="\r"),
    "quoted.csv": lambda items: table(items, quoting=csv.QUOTE_ALL),
    "blank-rows.csv": lambda items: ",,\n" + table(items, end="\n\n"),
    "empty-columns.csv": lambda items: table(items, end=",,\n"),
    "spaced.csv": lambda items: table(items, "|", quoting=csv.QUOTE_ALL).replace("|", ", "),
    "joined.csv": lambda items: table(items[:9]) + "\ufeff" + table(items[9:]),
}


@pytest.mark.parametrize("name", SAVED_FORMS)
def test_each_saved_form_gives_the_same_text(name, items, save, read):
    assert read(save(name, SAVED_FORMS[name](items))) == items


def test_cells_are_kept_as_they_are(save, read):
    items = [{"a": 'say "hi",\nthen go', "b": " NA "}, {"a": "x" * 200_000, "b": ""}]
    assert read(save("cells.csv", table(items))) == items


def test_separators_within_long_quoted_cells_do_not_mislead(save, read):
    items = [{"id": name, "code": "i++;\n" * 90} for name in "abc"]
    assert read(save("code.csv", table(items))) == items


def test_a_single_column_may_hold_separators(save, read):
    items = [{"text": "one; two"}, {"text": "three"}, {"text": "text"}, {"text": "four, five"}]
    assert read(save("column.csv", table(items))) == items


def test_a_run_of_numbers_may_name_columns(save, read):
    assert read(save("wide.csv", "town,2020,2021\nUlm,1,2\n")) == [{"town": "Ulm", "2020": "1", "2021": "2"}]


@pytest.mark.parametrize("title", ["Menu", "Menu;;", "Menu, spring", "Menu, spring;;", "Menu\n"])
def test_a_title_above_the_header_is_refused_naming_line_1(title, items, save, read):
    with pytest.raises(UserError, match=r"line 1 .*title"):
        read(save("titled.csv", f"{title}\n{table(items, ';')}"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('a,b\n"x\ny",1\nz\n', "line 4 has 1 of the 2 cells"),
        ("a,b\nx,1\ny,2,3\n", "no name for column 3, which line 3 fills"),
        ('a,b\nx,1\n"y,2\nz,3\n', "line 3: a quoted cell does not end"),
        ("a,b,c\nx,y,1\nTotal,,1\n", "line 3 looks like a row of totals"),
        ("a,b,a\nx,y,z\n", "two columns are named 'a'"),
        ("good film,1\nbad film,0\n", "line 1: 1 looks like a value"),
        ("dish;price (EUR, net)\nsoup;1,5\ntea;2,5\n", "could be ',' or ';'.* sep=;"),
        ("a,b\nx,y\n".encode("utf-16"), "not UTF-8"),
        ("a,b\nx,y\n".encode("utf-16-le"), "not UTF-8"),
    ],
)
def test_a_damaged_or_ambiguous_table_is_refused(content, message, save, read):
    with pytest.raises(UserError, match=message):
        read(save("table.csv", content))
