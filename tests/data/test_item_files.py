import pytest

from branchwork.config.data import Data
from branchwork.data import read_split_dir, split_dataset
from branchwork.data.loading import load_splits
from branchwork.store import open_store


@pytest.fixture
def pictures(save):
    for name in (*(f"images/{n}.png" for n in range(10)), "labels.txt", ".env"):
        save(f"set/{name}", name)
    items = [{"image": f"./images/{n}.png", "more": [".env", "../secret.txt", "images"]} for n in range(10)]
    save("secret.txt", "not part of the data")
    return save("set/metadata.jsonl", items)


def needed(splits, name):
    return splits._files[name].needed(splits[name])


def test_a_file_of_items_brings_only_the_files_that_they_name(pictures):
    splits = split_dataset(pictures)
    assert needed(splits, "train") == sorted(item["image"][2:] for item in splits.train)


def test_a_folder_brings_all_but_its_items_and_hidden_files(pictures):
    (pictures.parent / "loop").symlink_to(".")
    everything = [*(f"images/{n}.png" for n in range(10)), "labels.txt"]
    assert needed(split_dataset(pictures.parent), "val") == everything
    named = load_splits(Data(path="set/metadata.jsonl", data_dir="set/images"), pictures.parent.parent)
    assert needed(named, "val") == [f"{n}.png" for n in range(10)]


def test_a_written_split_still_finds_the_pictures(pictures, tmp_path):
    split_dataset(pictures.parent).write(tmp_path / "out")
    splits = read_split_dir(tmp_path / "out")
    assert splits._files["val"].folder == str(pictures.parent)
    assert needed(splits, "val") == [splits.val[0]["image"][2:]]


def test_pictures_may_lie_beside_each_split_s_items(save, tmp_path):
    for name in ("train", "test"):
        save(f"set/{name}/metadata.jsonl", [{"file_name": f"{name}{n}.png"} for n in range(5)])
        for n in range(5):
            save(f"set/{name}/{name}{n}.png", "")
    folders = {name: files.folder for name, files in read_split_dir(tmp_path / "set")._files.items()}
    assert folders == {
        "train": f"{tmp_path}/set/train",
        "val": f"{tmp_path}/set/train",
        "test": f"{tmp_path}/set/test",
    }


def test_the_files_version_follows_the_files_that_items_name_and_no_others(pictures, save, items):
    before = split_dataset(pictures).files_version
    save("set/labels.txt", "edited"), save("set/images/3.png", "images/3.png")
    assert split_dataset(pictures).files_version == before
    save("set/images/3.png", "images/4.png")
    assert split_dataset(pictures).files_version != before
    assert split_dataset(save("set/texts.jsonl", items)).files_version == ""


def test_the_files_version_follows_files_on_s3(pictures, s3_url):
    store = open_store(s3_url)
    store.put("items.jsonl", pictures.read_bytes())
    versions = []
    for content in (b"one", b"one", b"two"):
        store.put("images/3.png", content)
        versions.append(split_dataset(f"{s3_url}/items.jsonl").files_version)
    assert versions[0] == versions[1] != versions[2]
