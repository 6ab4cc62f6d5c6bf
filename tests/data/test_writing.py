import json
import shutil
import sys

import pytest

from branchwork.data import Splits, read_split_dir, split_dataset
from branchwork.errors import UserError

EARLIER = Splits.from_items({"train": [1], "val": [2], "test": [3]})
LATER = Splits.from_items({"train": range(10, 2500), "val": [4], "test": [5]})


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_split_is_three_arrays_and_a_manifest(tmp_path):
    LATER.write(tmp_path / "new/split")
    files = {name: json.loads(text) for name, text in contents(tmp_path / "new/split").items()}
    assert files.pop("split_manifest.json")["counts"] == {"train": 2490, "val": 1, "test": 1}
    assert files == {"train/items.json": LATER.train, "val/items.json": [4], "test/items.json": [5]}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux allows such a name")
def test_a_source_whose_name_is_not_utf8_still_gets_a_manifest(items, save, tmp_path):
    split_dataset(save("caf\udce9.jsonl", items)).write(tmp_path)
    assert json.loads((tmp_path / "split_manifest.json").read_bytes())["source"] == "caf?.jsonl"


def test_an_untouched_split_is_replaced_and_other_files_stay(tmp_path, save):
    notes = save("notes.txt", "mine")
    EARLIER.write(tmp_path)
    LATER.write(tmp_path)
    assert read_split_dir(tmp_path).digest == LATER.digest
    assert notes.read_text() == "mine"


def test_writing_again_finishes_a_write_that_was_cut_off(tmp_path):
    EARLIER.write(tmp_path / "cut")
    LATER.write(tmp_path / "whole")
    shutil.copy(tmp_path / "whole/train/items.json", tmp_path / "cut/train")
    LATER.write(tmp_path / "cut")
    assert contents(tmp_path / "cut") == contents(tmp_path / "whole")


@pytest.mark.parametrize("name", ["val/items.json", "train/more.jsonl", "Dev/a.json", "split_manifest.json"])
def test_a_users_file_in_the_way_stops_the_write_before_anything_changes(name, tmp_path, save):
    EARLIER.write(tmp_path)
    save(name, "[99]")
    before = contents(tmp_path)
    with pytest.raises(UserError, match=f"{name} is in the way"):
        LATER.write(tmp_path)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("name", ["out", "out/test"])
def test_a_file_where_a_folder_must_go_is_refused_and_leaves_no_drafts(name, tmp_path, save):
    save(name, "mine")
    with pytest.raises(UserError, match="cannot write the split"):
        LATER.write(tmp_path / "out")
    assert contents(tmp_path) == {name: b"mine"}
