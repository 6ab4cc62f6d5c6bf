import json
import math

import pytest

from branchwork.errors import UserError


def lines(items, end="\n"):
    return "".join(json.dumps(item) + end for item in items)


SAVED_FORMS = {
    "array.json": json.dumps,
    "windows.JSON": lambda items: "\ufeff" + json.dumps(items, indent=1).replace("\n", "\r\n"),
    "wrapped.json": lambda items: json.dumps({"version": 2, "tags": ["food"], "menu": items}),
    "wrapped-as-data.json": lambda items: json.dumps({"licences": [{"name": "CC0"}], "data": items}),
    "by-id.json": lambda items: json.dumps({item["id"]: item for item in items}),
    "lines.json": lines,
    "array.jsonl": lambda items: json.dumps(items, indent=1),
    "windows.jsonl": lambda items: "\ufeff" + lines(items, "\r\n"),
    "joined.jsonl": lambda items: lines(items[:9]) + "\ufeff" + lines(items[9:]),
    "old-mac.jsonl": lambda items: lines(items, "\r"),
    "blank-lines.ndjson": lambda items: "\n" + lines(items, "\n \n").rstrip(),
}


@pytest.mark.parametrize("name", SAVED_FORMS)
def test_each_saved_form_gives_the_same_items(name, items, save, read):
    assert read(save(name, SAVED_FORMS[name](items))) == items


@pytest.mark.parametrize("name", ["one.json", "one.jsonl"])
def test_one_object_is_one_item_and_not_its_fields(name, save, read):
    item = {"id": "007", "choices": ["a", "b", "c"], "meta": {"level": 1}}
    assert read(save(name, [item])) == [item]


def test_a_line_that_holds_an_array_of_objects_is_no_wrapper(save, read):
    item = {"messages": [{"role": "user"}, {"role": "assistant"}]}
    assert read(save("chat.jsonl", [item])) == [item]


@pytest.mark.parametrize("name", ["values.json", "values.jsonl"])
def test_values_come_out_as_they_went_in(name, save, read):
    values = [{"text": "a\u2028b\x85c\x0cd"}, {"big": 10**30 + 1, "none": None}, [1, 1.0], "007", math.inf]
    assert read(save(name, values)) == values


def test_half_a_surrogate_pair_survives(save, read):
    assert read(save("cut-emoji.jsonl", '"a\\ud83d"\n')) == ["a\ud83d"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("cut.jsonl", '{"a": 1}\n\n{"a": \n{"a": 3}\n', r"cut\.jsonl, line 3: not valid JSON"),
        ("cut.json", '{"a": 1}\n{"a": 2}\n{"a": "x', r"cut\.json, line 3: not valid JSON"),
        ("comma.json", '[\n{"a": 1}\n{"a": 2}\n]', r"comma\.json, line 3: not valid JSON"),
        ("tail.json", '[\n{"a": 1}\n]\n]', r"tail\.json, line 4: not valid JSON"),
        ("chat.json", '```json\n[{"a": 1}]\n```', "line 1: .*Markdown code fence"),
        ("chat.jsonl", '{"a": 1}\n```\n', "line 2: .*Markdown code fence"),
        ("note.json", '[\n  // first\n  {"a": 1}]', "line 2: .*no comments; delete the one at column 3"),
        ("note.jsonl", '# exported\n{"a": 1}\n', "line 1: .*no comments"),
        ("last.json", '[{"a": 1},\n]', "comma"),
        ("last.jsonl", '{"a": 1},\n{"a": 2}\n', "line 1: .*no comma after the last value"),
        ("two.json", '{"train": [{"a": 1}], "test": [{"a": 2}]}', "several arrays .'train', 'test'"),
        ("ids.json", '{"q1": {"a": 1}, "q1": {"a": 2}}', "the key 'q1' appears twice"),
        ("pandas.json", '{"a": {"0": 1, "1": 2}, "b": {"0": 3, "1": 4}}', "holds columns, not items"),
        ("latin.jsonl", '{"a": "Crème"}'.encode("cp1252"), "not UTF-8 .near .*Cr.xe8me"),
    ],
)
def test_a_damaged_or_ambiguous_file_is_refused_with_its_place(name, content, message, save, read):
    with pytest.raises(UserError, match=message):
        read(save(name, content))
