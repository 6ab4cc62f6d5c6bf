import pytest

from branchwork.errors import StoreError
from branchwork.store import open_store
from branchwork.store.files import Mirror, download_checked, upload_folder


@pytest.fixture
def store(tmp_path):
    return open_store(tmp_path / "store")


def test_a_damaged_or_missing_checkpoint_file_is_named(store, tmp_path):
    (tmp_path / "made/sub").mkdir(parents=True)
    (tmp_path / "made/sub/weights").write_text("1 2 3")
    digests = upload_folder(store, "c", tmp_path / "made")
    download_checked(store, "c", digests, tmp_path / "whole")
    assert (tmp_path / "whole/sub/weights").read_text() == "1 2 3"
    store.put("c/sub/weights", b"1 2 4")
    with pytest.raises(StoreError, match="c/sub/weights is damaged"):
        download_checked(store, "c", digests, tmp_path / "damaged")
    store.delete("c")
    with pytest.raises(StoreError, match="c/sub/weights is missing"):
        download_checked(store, "c", digests, tmp_path / "missing")


def test_a_mirror_hands_back_and_follows_a_folder(store, tmp_path):
    store.put("r/step-1", b"old")
    folder = tmp_path / "resume"
    mirror = Mirror(store, "r", folder)
    (folder / "step-1").rename(folder / "step-2")
    (folder / "step-3.tmp").write_text("half")
    mirror.push()
    assert {key: store.get(key) for key in store.keys("r")} == {"r/step-2": b"old"}


def test_a_file_just_truncated_for_rewriting_does_not_replace_the_saved_one(store, tmp_path):
    store.put("r/state", b"whole")
    mirror = Mirror(store, "r", tmp_path / "resume")
    (tmp_path / "resume/state").write_text("")
    mirror.push()
    assert store.get("r/state") == b"whole"
