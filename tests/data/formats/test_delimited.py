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


@pytest.mark.parametrize("title", ["Menu", "Menu;;", "Menu, spring", "Menu, spring;;", "Dish;;Cost"])
def test_a_title_that_could_be_the_header_is_refused_naming_line_1(title, items, save, read):
    with pytest.raises(UserError, match=r"line 1 .*title"):
        read(save("titled.csv", f"{title}\n{table(items, ';')}"))


@pytest.mark.parametrize(
    "title", ["Menu\n", "Menu;;\n;;", "Menu\nSpring\n\n", "# Exported: today\n# By: a till"]
)
def test_a_title_that_is_set_apart_or_a_comment_is_left_out_with_a_warning(title, items, save, read, caplog):
    path, above = save("titled.csv", f"{title}\n{table(items, ';')}"), title.count("\n") + 1
    assert read(path, skip_rows=above) == items
    assert not caplog.text
    assert read(path) == items
    assert f"set the skip_rows option to {above} " in caplog.text


def test_the_name_of_one_double_spaced_column_is_no_title(save, read):
    with pytest.raises(UserError, match="no name for column 2"):
        read(save("column.csv", "text\n\nwell, yes\n\noh, no\n\nso, then\n"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('a,b\n"x\ny",1\nz\n', "line 4 has 1 of the 2 cells"),
        ("a,b\nx,1\ny,2,3\n", "no name for column 3, which line 3 fills"),
        ('a,b\nx,1\n"y,2\nz,3\n', "line 3: a quoted cell does not end"),
        ("a,b,c\nx,y,1\nTotal,,1\n", "line 3 looks like a row of totals"),
        ("\n```csv\na,b\nx,y\n```\n", "line 2: this is a Markdown code fence"),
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


def unquoted(texts, separator="\t"):
    items = [{"id": f"s{n}", "text": text, "label": "ok"} for n, text in enumerate(texts)]
    return items, "".join(separator.join(row) + "\n" for row in [items[0], *(i.values() for i in items)])


@pytest.mark.parametrize(
    ("texts", "warned"),
    [
        (['"Not yet," she said.', "No, no, no."], False),
        (['"Never closed', "a, b", "c, d"], False),
        (['A 5" disk', 'He said "no"'], False),
        (['"We leave at dawn.', "Pack lightly.", 'Tell no one."'], True),
    ],
)
def test_a_tsv_without_quoting_keeps_every_row_and_quote(texts, warned, save, read, caplog):
    items, text = unquoted(texts)
    assert read(save("lines.tsv", text)) == items
    assert read(save("trailing-tab.tsv", text.replace("ok\n", "ok\t\n", 1))) == items
    assert ("line 2" in caplog.text and "quoting option" in caplog.text) == warned


def test_a_tsv_from_a_csv_writer_is_read_as_quoted(save, read, caplog):
    for cell in ('say "hi"', "two\nlines", "a\ttab"):
        items = [{"a": cell, "b": "x"}, {"a": "plain", "b": "y"}]
        assert read(save("cells.tsv", table(items, "\t"))) == items
    assert not caplog.text


@pytest.mark.parametrize(
    ("name", "separator", "texts", "quoted"),
    [
        ("whole.tsv", "\t", ['"Hello"', "Bye"], ["Hello", "Bye"]),
        ("merged.csv", ",", ['"Go', 'now"'], ["Go,ok\ns1,now"]),
    ],
)
def test_a_doubt_about_quotes_is_told_and_the_option_settles_it(
    name, separator, texts, quoted, save, read, caplog
):
    items, text = unquoted(texts, separator)
    assert read(save(name, text), quoting="none") == items
    assert [item["text"] for item in read(save(name, text), quoting="csv")] == quoted
    assert not caplog.text
    assert [item["text"] for item in read(save(name, text))] == quoted
    assert "quoting option" in caplog.text


@pytest.mark.parametrize(
    "content",
    [
        "'oak','3'\n'elm','4'\n",
        "oak|-3,5 %\nelm|+4 %\n",
        "oak;$1,200\nelm;$900\n",
        "oak,1,2\nelm,7,5\n",
        "oak,1999\nelm,250\n",
        "oak,NA\nelm,4\n",
        "oak,about 3\nelm,4\noak,5\noak,6\n",
        "2024-01-01,rain\n2024-01-02,sun\n",
        "5 Jan 2024\t09:30\n6 Jan 2024\t10:00\n",
        "ham,Hello\nspam,Win\nham,Bye\n",
        "ham,old\nspam,new\nham,old\nspam,new\n",
        "ham\nspam\nspam\nham\n",
        "img_01.png,cat\nimg_02.png,dog\n",
        "What is the capital of Peru?,Lima\nWho wrote Emma?,Austen\n",
    ],
)
def test_a_first_row_that_could_be_an_item_is_refused_until_the_option_settles_it(content, save, read):
    with pytest.raises(UserError, match=r"line 1: .* looks like a value.*header option"):
        read(path := save("table.csv", content))
    assert len(read(path, header=False)) == content.count("\n")
    assert read(path, header=True)


@pytest.mark.parametrize(
    "content",
    [
        "country,1990,2020\nChad,0,5\n",
        "country,1/22/20,1/23/20\nChad,0,5\n",
        "0,1,2\n0.5,0.25,1.5\n",
        "word,count\nword,7\n",
        "sentence1,label\nIt rains a lot here.,neutral\n",
        "Name,How did you hear of us?\nAda,Radio\n",
    ],
)
def test_names_that_are_unlike_their_values_are_a_header(content, save, read, caplog):
    assert (len(read(save("table.csv", content))), caplog.text) == (1, "")


def test_a_possible_row_of_units_is_kept_and_told(save, read, caplog):
    path = save("table.csv", "a,mass\n,kg\nb,1\nc,2\nd,3\n")
    assert (read(path, header=True)[0], caplog.text) == ({"a": "", "mass": "kg"}, "")
    assert read(path)[0] == {"a": "", "mass": "kg"}
    assert "header option" in caplog.text


def test_a_year_above_years_is_a_value(save, read):
    with pytest.raises(UserError, match=r"1979 looks like a value.*header option"):
        read(save("films.csv", "Alien,1979\nHeat,1995\n"))


@pytest.mark.parametrize(
    ("content", "options", "names"),
    [
        ("good,1\ngood,1\n", {"header": False}, ["column_1", "column_2"]),
        ("good,1\ngood,1\n", {"columns": ["text", "label"]}, ["text", "label"]),
        ("text,label\ngood,1\ngood,1\n", {"columns": ["text", "label"]}, ["text", "label"]),
        ("a,a\ngood,1\ngood,1\n", {"columns": ["text", 2023], "header": True}, ["text", "2023"]),
        ('Films, "all\n\ntext;0.5\ngood;1\ngood;1\n', {"skip_rows": 1, "header": True}, ["text", "0.5"]),
        ("a:b\ngood:1\ngood:1\n", {"separator": ":"}, ["a", "b"]),
        ("é,b\ngood,1\ngood,1\n".encode("cp1252"), {"encoding": "cp1252"}, ["é", "b"]),
        ("é\tb\ngood\t1\ngood\t1\n".encode("utf-16"), {"encoding": "utf-16"}, ["é", "b"]),
    ],
)
def test_options_say_what_the_file_does_not(content, options, names, save, read):
    assert read(save("table.csv", content), **options) == [dict(zip(names, ["good", "1"], strict=True))] * 2


def test_an_unnamed_first_column_is_an_index_whose_row_numbers_are_dropped(save, read):
    assert read(save("pandas.csv", ",q\n0,a\n7,b\n")) == [{"q": "a"}, {"q": "b"}]
    assert read(save("r.csv", '"","q"\n"1","a"\n')) == [{"q": "a"}]
    assert read(save("labels.csv", ",q\n1,a\nFiat,b\n")) == [
        {"index": "1", "q": "a"},
        {"index": "Fiat", "q": "b"},
    ]
