import pytest

from branchwork.data import Splits
from branchwork.errors import StoreError
from branchwork.execution.splits import fetch_splits
from branchwork.store.layout import split_key, split_manifest_key


def save(store, word="plain"):
    splits = Splits.from_items({"train": [{"a": word}, {"a": 2}], "val": [{"a": 3}], "test": []})
    for name in ("train", "val", "test"):
        store.put(split_key(splits.digest, name), splits.jsonl(name))
    store.put(split_manifest_key(splits.digest), splits.manifest.model_dump_json(indent=2).encode())
    return splits


@pytest.mark.parametrize("word", ["plain", "two\u2028lines"])
def test_a_whole_split_arrives(folder_store, tmp_path, word):
    splits = save(folder_store, word)
    fetch_splits(folder_store, splits.digest, {"train": tmp_path / "items"})
    assert (tmp_path / "items").read_bytes() == splits.jsonl("train")


def test_a_split_is_checked_without_the_others(folder_store, tmp_path):
    splits = save(folder_store)
    folder_store.delete(split_key(splits.digest, "val"))
    fetch_splits(folder_store, splits.digest, {"train": tmp_path / "train", "test": tmp_path / "test"})
    assert (tmp_path / "train").read_bytes() == splits.jsonl("train")


@pytest.mark.parametrize("content", [b"", b'{"a": "plain"}\n', b'{"a": "pl', b'{"a":3}\n', b"\xff\n"])
def test_a_damaged_split_is_named(folder_store, tmp_path, content):
    splits = save(folder_store)
    folder_store.put(split_key(splits.digest, "train"), content)
    with pytest.raises(StoreError, match=r"train\.jsonl is damaged"):
        fetch_splits(folder_store, splits.digest, {"train": tmp_path / "items"})
