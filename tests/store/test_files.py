import os
import subprocess

import pytest

from branchwork.errors import StoreError
from branchwork.store.files import TreeStore, download_folder
from branchwork.store.trees import decode_tree, links_leading_out, scan_folder
from support.trees import describe, make_random_tree


@pytest.fixture
def trees(folder_store):
    return TreeStore(folder_store, "c")


def save(trees, name, folder, **files):
    folder.mkdir(exist_ok=True)
    for path, text in files.items():
        (folder / path).write_text(text)
    return trees.load(name, trees.save(name, scan_folder(folder), folder.joinpath))


def test_random_trees_come_back_equal(store, tmp_path):
    trees = TreeStore(store, "c")
    for seed in range(25):
        make_random_tree(made := tmp_path / f"made-{seed}", seed)
        trees.restore(save(trees, f"tree-{seed}", made), back := tmp_path / f"back-{seed}")
        assert describe(back) == describe(made), seed


def test_a_file_is_stored_once_whatever_its_name_or_tree(trees, folder_store, tmp_path):
    save(trees, "parent", tmp_path / "parent", frozen="large", copy="large", head="1")
    save(trees, "child", tmp_path / "child", renamed="large", head="2")
    assert sorted(map(folder_store.get, folder_store.keys("c/files"))) == [b"1", b"2", b"large"]


def test_no_link_is_followed_and_one_into_the_folder_moves_with_it(trees, folder_store, tmp_path):
    (tmp_path / "secret").write_text("secret")
    (made := tmp_path / "made/sub").mkdir(parents=True)
    for name, target in {"out": tmp_path / "secret", "up": "../../secret", "best": made.parent / "w"}.items():
        (made / name).symlink_to(target)
    os.mkfifo(made / "pipe")
    tree = save(trees, "t", made.parent, w="weights")
    assert links_leading_out(tree) == ["sub/out", "sub/up"]
    assert list(map(folder_store.get, folder_store.keys("c/files"))) == [b"weights"]
    trees.restore(tree, tmp_path / "back")
    assert (tmp_path / "back/sub/best").resolve() == tmp_path / "back/w"


def test_a_damaged_or_missing_file_is_named(trees, folder_store, tmp_path):
    tree = save(trees, "t", tmp_path / "made", weights="1 2 3")
    [key] = folder_store.keys("c/files")
    folder_store.put(key, b"1 2 4")
    with pytest.raises(StoreError, match=f"'weights' at .*{key} is damaged"):
        trees.restore(tree, tmp_path / "damaged")
    folder_store.delete(key)
    with pytest.raises(StoreError, match=f"'weights' at .*{key} is missing"):
        trees.restore(tree, tmp_path / "missing")
    with pytest.raises(StoreError, match=r"t\.json is damaged"):
        trees.load("t", "another digest")


@pytest.mark.parametrize("size", [10, 100_000, 9_000_000])
def test_a_good_copy_mends_a_damaged_file_and_a_sound_one_is_not_sent_again(
    store, size, tmp_path, monkeypatch
):
    trees = TreeStore(store, "c")
    first = save(trees, "first", tmp_path / "made", frozen="A" * size)
    [key] = store.keys("c/files")
    store.put(key, b"B" + b"A" * (size - 1))
    save(trees, "second", tmp_path / "made")
    trees.restore(first, tmp_path / "back")
    assert (tmp_path / "back/frozen").read_text() == "A" * size
    sent = []
    monkeypatch.setattr(store, "upload", lambda key, file: sent.append(key))
    save(trees, "third", tmp_path / "made")
    assert not sent or size == 10


@pytest.mark.parametrize("content", [b'{"../x": {"kind": "file"}}', b'{"/x": {"kind": "file"}}', b"[]", b"{"])
def test_a_tree_that_leaves_its_folder_is_damaged(content):
    with pytest.raises(StoreError, match="damaged"):
        decode_tree(content, "here")


def test_a_sweep_frees_only_what_no_tree_needs(trees, tmp_path):
    save(trees, "old", tmp_path / "old", frozen="large", head="12")
    kept = save(trees, "new", tmp_path / "new", frozen="large", head="3")
    assert (trees.sweep(), sum(trees.unused(without=["old"]).values())) == (0, 2)
    trees.remove("old")
    assert (trees.sweep(), trees.sweep()) == (2, 0)
    trees.restore(kept, tmp_path / "back")
    assert describe(tmp_path / "back") == describe(tmp_path / "new")


@pytest.mark.parametrize("moment", ["put", "delete"])
def test_a_tree_saved_during_a_sweep_keeps_its_files(moment, trees, folder_store, tmp_path, monkeypatch):
    save(trees, "old", tmp_path / "made", frozen="large")
    trees.remove("old")
    write, saved = getattr(folder_store, moment), []

    def save_first(*arguments):
        monkeypatch.undo()
        saved.append(save(trees, "new", tmp_path / "made"))
        write(*arguments)

    monkeypatch.setattr(folder_store, moment, save_first)
    trees.sweep()
    trees.restore(saved[0], tmp_path / "back")
    assert (tmp_path / "back/frozen").read_text() == "large"


def test_a_script_that_a_user_put_in_a_store_can_be_run(store, tmp_path):
    store.put("code/run.sh", b"#!/bin/sh\necho ran\n")
    store.put("code/notes.txt", b"text")
    download_folder(store, "code", tmp_path / "code")
    assert subprocess.check_output([tmp_path / "code/run.sh"]) == b"ran\n"
    assert not os.access(tmp_path / "code/notes.txt", os.X_OK)
