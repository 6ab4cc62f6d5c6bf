import json

import pytest

from branchwork.data.items import MAX_DEPTH, MAX_ITEM_BYTES
from branchwork.errors import UserError


def nested(depth):
    return '{"a": ' * depth + "1" + "}" * depth


def test_an_item_may_be_nested_up_to_the_limit_and_be_wide(save, read):
    items = [json.loads(nested(MAX_DEPTH)), {"grid": [[n] for n in range(500)]}]
    assert read(save("deep.jsonl", items)) == items


@pytest.mark.parametrize("depth", [MAX_DEPTH + 1, 100_000])
@pytest.mark.parametrize(("name", "form"), [("deep.jsonl", "{}"), ("deep.json", "[{}]")])
def test_deeper_nesting_is_refused(name, form, depth, save, read):
    with pytest.raises(UserError, match=f"{name}.*nested more than 100 levels"):
        read(save(name, form.format(nested(depth))))


@pytest.mark.parametrize(("name", "form"), [("big.jsonl", '1\n"{}"'), ("big.csv", "text\n{}")])
def test_an_item_over_the_size_limit_is_refused(name, form, save, read):
    with pytest.raises(UserError, match="line 2: the item is over 16 MiB"):
        read(save(name, form.format("x" * (MAX_ITEM_BYTES + 1))))
