"""One suite for both stores: a folder, and a real MinIO."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from branchwork.errors import StoreError
from branchwork.store import open_store
from branchwork.store.urls import probe


def test_a_value_is_read_back_and_can_be_replaced(store):
    assert store.get("a/b") is None
    store.put("a/b", b"\x00\xff")
    assert open_store(store.url).get("a/b") == b"\x00\xff"
    store.put("a/b", b"")
    assert store.get("a/b") == b""


def test_create_keeps_the_first_value_and_knows_its_own_retry(store):
    assert [store.create("k", value) for value in (b"mine", b"theirs", b"mine")] == [True, False, True]
    assert store.get("k") == b"mine"


def test_one_of_many_racing_creates_wins(store):
    with ThreadPoolExecutor(8) as pool:
        for race in range(15):
            key = f"race/{race}"
            won = list(pool.map(store.create, [key] * 8, [bytes([writer]) for writer in range(8)]))
            assert won.count(True) == 1
            assert store.get(key) == bytes([won.index(True)])


def test_listing_and_deleting_stop_at_the_folder(store):
    for key in ("a/2", "a/1", "a/deep/é %+?.txt", "ab/1"):
        store.put(key, b"x")
    assert store.keys("a") == ["a/1", "a/2", "a/deep/é %+?.txt"]
    assert store.keys("a", after="a/1") == store.keys("a", after="a/15") == ["a/2", "a/deep/é %+?.txt"]
    assert (store.folders(""), store.folders("a")) == (["a", "ab"], ["deep"])
    assert store.keys("none") == store.folders("none") == []
    store.delete("a")
    store.delete("none")
    assert store.keys("") == ["ab/1"]


def test_a_listing_goes_past_a_page(store):
    keys = [f"many/{number:04}" for number in range(1001)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(store.put, keys, [b""] * len(keys)))
    assert store.keys("many") == store.keys("many", after="many/0") == keys


def test_files_go_up_and_come_down(store, tmp_path):
    content = bytes(range(256)) * 40_000  # above boto3's threshold for multipart uploads
    (tmp_path / "up").write_bytes(content)
    store.upload("file", tmp_path / "up")
    assert store.download("file", tmp_path / "down")
    assert (tmp_path / "down").read_bytes() == content
    assert not store.download("none", tmp_path / "nothing")
    assert not (tmp_path / "nothing").exists()


@pytest.mark.parametrize("key", ["../out", "a/../../out", "/out", "a//b", "a/./b", "nul\0"])
def test_a_key_cannot_leave_the_store(store, key):
    for act in (store.get, store.delete, lambda key: store.put(key, b""), lambda key: store.create(key, b"")):
        with pytest.raises(StoreError, match="is not a store key"):
            act(key)


def test_the_probe_passes_and_leaves_nothing(store):
    probe(store)
    assert store.keys("") == []
