import os
import shutil

import pytest

from branchwork.errors import StoreError
from branchwork.store.mirror import Mirror
from support.trees import describe, make_random_tree


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "resume"


def stored(store):
    return {key: store.get(key) for key in store.keys("r")}


def test_a_folder_that_keeps_changing_comes_back_equal(store, folder, tmp_path):
    mirror = Mirror(store, "r", folder)
    for seed in range(8, 18):
        shutil.rmtree(folder)
        make_random_tree(folder, seed)
        mirror.push(ended=True)
        Mirror(store, "r", back := tmp_path / f"back-{seed}")
        assert describe(back) == describe(folder), seed


def test_a_mirror_hands_back_and_follows_a_folder(folder_store, folder):
    folder_store.put("r/step-1", b"old")
    mirror = Mirror(folder_store, "r", folder)
    (folder / "step-1").rename(folder / "step-2")
    (folder / "step-3.tmp").write_text("half")
    mirror.push()
    assert stored(folder_store) == {"r/step-2": b"old"}


def test_a_file_just_truncated_for_rewriting_does_not_replace_the_saved_one(folder_store, folder):
    folder_store.put("r/state", b"whole")
    mirror = Mirror(folder_store, "r", folder)
    (folder / "state").write_text("")
    mirror.push()
    assert stored(folder_store) == {"r/state": b"whole"}


@pytest.mark.parametrize("at_first", ["", "once filled"])
def test_an_empty_file_that_is_touched_does_not_hold_up_deletions(at_first, folder_store, folder):
    mirror = Mirror(folder_store, "r", folder)
    for step in range(1, 6):
        (folder / "alive").write_text(at_first if step == 1 else "")
        os.utime(folder / "alive", (step, step))
        (folder / f"step-{step}").write_text("weights")
        (folder / f"step-{step - 1}").unlink(missing_ok=True)
        mirror.push()
    assert folder_store.keys("r") == ["r/alive", "r/step-5"]


def test_a_push_that_is_cut_off_leaves_the_old_checkpoint_and_its_link(folder_store, folder, monkeypatch):
    def checkpoint(name):
        shutil.rmtree(folder)
        folder.mkdir()
        (folder / name).write_text(name)
        (folder / "latest").symlink_to(name)

    def fail(*_):
        raise StoreError("down")

    mirror = Mirror(folder_store, "r", folder)
    checkpoint("9.pt")
    mirror.push()
    checkpoint("10.pt")
    monkeypatch.setattr(folder_store, "upload", fail)
    with pytest.raises(StoreError):
        mirror.push()
    Mirror(folder_store, "r", back := folder.with_name("back"))
    assert (back / "latest").read_text() == "9.pt"
