import json

import pytest

from branchwork.data import Splits, split_dataset
from branchwork.errors import UserError


def test_given_items_are_served_by_any_name_and_as_json_lines():
    splits = Splits.from_items({"train": [{"a": "é"}, 2], "Dev": [3], "test": iter([4])})
    assert (splits.train, splits["validation"], splits.test) == ([{"a": "é"}, 2], [3], [4])
    assert splits.jsonl("train") == '{"a": "é"}\n2\n'.encode()
    with pytest.raises(UserError, match="'eval' is not the name of a split"):
        splits["eval"]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"train": [1], "val": [], "test": [2]}, "has no val items"),
        ({"train": [1], "val": [2]}, "has no test items"),
        ({"train": [1], "val": [2], "test": [3, 2]}, "1 item is in both val and test, for example 2"),
        ({"train": [1, {2}], "val": [3], "test": [4]}, "train item 2: a value of type set"),
    ],
)
def test_given_items_pass_the_same_checks(given, message):
    with pytest.raises(UserError, match=message):
        Splits.from_items(given)


def test_the_digest_ignores_how_the_file_was_saved(items, save):
    resaved = save("data.json", json.dumps({"items": items}, indent=2, sort_keys=True))
    assert split_dataset(resaved).digest == split_dataset(save("data.jsonl", items)).digest


def test_the_digest_follows_content_order_and_placement():
    layouts = [([1, 2], [3], [4]), ([1, 2], [3], [5]), ([2, 1], [3], [4]), ([1], [2, 3], [4])]
    digests = {Splits.from_items({"train": a, "val": b, "test": c}).digest for a, b, c in layouts}
    assert len(digests) == len(layouts)


def test_a_script_that_uses_splitlines_sees_one_item_a_line():
    items = ["a\u2028b", "c\x85d\u2029", "é\x0b\x1c\r"]
    lines = Splits.from_items({"train": items, "val": [1], "test": [2]}).jsonl("train").decode().splitlines()
    assert [json.loads(line) for line in lines] == items
