import pytest

from branchwork.data import read_split_dir, split_dataset
from branchwork.errors import UserError


@pytest.fixture
def folder_of(items, save, tmp_path):
    """A folder whose files hold four items each, in order."""

    def folder_of(*names):
        for n, name in enumerate(names):
            save(f"data/{name}", items[4 * n : 4 * n + 4])
        return tmp_path / "data"

    return folder_of


@pytest.mark.parametrize(
    "names",
    [
        ("Train/a.jsonl", "Train/b.json", "valid_seen/items.json", "VALID_UNSEEN/items.json", "source.json"),
        ("train/a/x.jsonl", "train/b/x.jsonl", "selection/x.jsonl", "test.jsonl"),
        ("train-00000-of-00002.jsonl", "train-00001-of-00002.jsonl", "dev.jsonl", "test.json"),
    ],
)
def test_a_split_folder_is_read_under_any_known_names(names, folder_of, items):
    splits = read_split_dir(folder_of(*names))
    assert (splits.train, splits.val, splits.test) == (items[:8], items[8:12], items[12:16])


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (("train/a.json", "val/a.json", "holdout/a.json"), "'holdout' is not the name of a split"),
        (("train/a.json", "val/a.json", "dev/a.json", "test/a.json"), "both 'dev' and 'val' mean val"),
        (("val.jsonl", "test.jsonl"), "has no data for train"),
        (("train-0.jsonl", "train-1.jsonl"), "holds only train.*`split_dataset`"),
    ],
)
def test_a_folder_with_other_splits_is_refused(names, message, folder_of):
    with pytest.raises(UserError, match=message):
        read_split_dir(folder_of(*names))


def test_overlapping_splits_are_refused_with_a_count_and_an_example(folder_of, items, save):
    folder = folder_of("train/a.jsonl", "val/a.jsonl", "test/a.jsonl")
    save("data/test/b.jsonl", [dict(reversed(item.items())) for item in items[1:3]])
    with pytest.raises(UserError, match=r'2 items are in both train and test, for example .*"001"'):
        read_split_dir(folder)


def test_a_group_in_two_splits_is_refused(folder_of, save):
    folder = folder_of("train/a.jsonl", "val/a.jsonl", "test/a.jsonl")
    save("data/val/b.jsonl", [{"id": "000", "dish": "another"}])
    assert read_split_dir(folder).manifest.counts == {"train": 4, "val": 5, "test": 4}
    with pytest.raises(UserError, match="1 'id' group is in both train and val"):
        read_split_dir(folder, group="id")


@pytest.mark.parametrize("names", [("train/a.json", "test/a.json"), ("train.jsonl", "holdout.jsonl")])
def test_held_out_items_are_never_shuffled_back_in(names, folder_of):
    with pytest.raises(UserError, match="is already split"):
        split_dataset(folder_of(*names))


def test_shards_that_are_all_named_train_are_raw_data(folder_of):
    splits = split_dataset(folder_of("train-0.jsonl", "train-1.jsonl"), ratio="2:1:1")
    assert splits.manifest.counts == {"train": 4, "val": 2, "test": 2}


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ([], {}, "there are no items"),
        ([{"a": 1, "b": 2, "c": 3}], {}, "one item is too few"),
        ([1, 2, 3, 4, 5], {}, "val would be empty with 5 items at 2:1:7"),
        ([1] * 30, {}, r"would be empty with 30 items \(1 distinct\)"),
        (
            [{"a": 1}, {"b": 2}],
            {"group": "a"},
            r"line 2: there is no field 'a' to group by \(its fields: 'b'",
        ),
        ([{"a": 1}, {"a": None}], {"group": "a"}, "line 2: the group field 'a' is empty"),
        ([1], {"by": "luck"}, "'luck' is not a way to split; use shuffle or hash"),
    ],
)
def test_what_cannot_be_split_is_refused(rows, options, message, save):
    with pytest.raises(UserError, match=message):
        split_dataset(save("data.jsonl", rows), **options)


def test_the_manifest_is_enough_to_rebuild_the_split(items, save):
    source = save("data.jsonl", items)
    splits = split_dataset(source, ratio="50/25/25", seed=3, by="hash", group="dish")
    made = splits.manifest
    rebuilt = split_dataset(source, ratio=made.ratio, seed=made.seed, by=made.method, group=made.group)
    assert rebuilt.digest == splits.digest
