"""Stratified splits, splits by order, and splits with no test or no val."""

import random
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from branchwork.config.ratio import parse_ratio
from branchwork.data import BatchPlanner, Splits, read_split_dir, split_dataset
from branchwork.data.assign import by_class, split_counts
from branchwork.data.items import make_rows
from branchwork.errors import UserError


@settings(max_examples=60)
@given(st.lists(st.integers(1, 25), min_size=1, max_size=12), st.sampled_from(["2:1:7", "8:2:0", "1:1:1"]))
def test_each_class_and_each_total_is_within_one_item_of_its_share(sizes, ratio):
    items = [("", {"class": c, "n": n}) for c, size in enumerate(sizes) for n in range(size)]
    rows, shares = make_rows(items, None, lambda item: item["class"]), parse_ratio(ratio)
    parts = by_class(rows, shares, seed=0)
    assert sorted(row for part in parts for row in part) == sorted(rows)
    for part, share, total in zip(parts, shares, split_counts(len(rows), shares), strict=True):
        counts = Counter(row.key for row in part)
        assert all(abs(counts[c] - size * share) < 1 for c, size in enumerate(sizes))
        assert abs(len(part) - total) <= 1


def test_a_stratified_split_keeps_groups_whole_and_mixes_the_classes(save):
    rows = [{"n": n, "user": n // 2, "label": int(n < 20)} for n in range(200)]
    splits = split_dataset(save("data.jsonl", rows), ratio="8:1:1", stratify="label", group="user")
    parts = splits.train, splits.val, splits.test
    assert [Counter(item["label"] for item in part) for part in parts] == [
        {0: 144, 1: 16},
        *[{0: 18, 1: 2}] * 2,
    ]
    assert sum(len({item["user"] for item in part}) for part in parts) == 100
    labels = [item["label"] for item in splits.train]
    assert labels not in (sorted(labels), sorted(labels, reverse=True))


@pytest.mark.parametrize(
    "spell",
    [
        lambda n: n,
        lambda n: str(n * 7.5 - 20),
        lambda n: f"2024/{n + 1}/3",
        lambda n: f"2024-{n + 1:02}",
        lambda n: f"2024-01-31T12:00:00-{n:02}:00",
    ],
)
def test_order_puts_the_earliest_in_train_and_the_latest_in_test(spell, save):
    rows = [{"n": n, "at": spell(n)} for n in range(12)]
    random.Random(0).shuffle(rows)
    splits = split_dataset(save("data.jsonl", rows), ratio="2:1:1", by="order", order="at")
    assert [item["n"] for item in (*splits.train, *splits.val, *splits.test)] == list(range(12))
    assert splits.manifest.counts == {"train": 6, "val": 3, "test": 3}


def test_rows_of_one_moment_stay_in_one_split(save):
    rows = [{"n": n, "day": n // 4} for n in range(20)]
    splits = split_dataset(save("data.jsonl", rows), by="order", order="day")
    assert [{item["day"] for item in splits[name]} for name in ("train", "val", "test")] == [
        {0},
        {1},
        {2, 3, 4},
    ]


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        (["01/02/2024"], {"by": "order", "order": "at"}, "line 1: .* neither a number nor a date"),
        ([1, "2024-01-01"], {"by": "order", "order": "at"}, "line 2: .* in earlier rows a number"),
        ([1, float("nan")], {"by": "order", "order": "at"}, "line 2: .* neither a number"),
        ([1], {"by": "order"}, "give both or neither"),
        ([1], {"by": "hash", "stratify": "at"}, "by: shuffle only"),
        ([1], {"stratify": "label"}, "no field 'label' to stratify by"),
        ([1], {"heder": True}, "did you mean 'header'"),
        ([1], {"encoding": "rot13"}, "not a text encoding"),
        ([1], {"seed": "x"}, "seed: should be a valid integer"),
    ],
)
def test_bad_options_and_values_are_refused(values, options, message, save):
    with pytest.raises(UserError, match=message):
        split_dataset(save("data.jsonl", [{"at": value} for value in values]), **options)


@pytest.mark.parametrize(
    "options", [{}, {"by": "hash"}, {"stratify": "price"}, {"by": "order", "order": "id"}]
)
def test_a_ratio_may_have_no_test(options, items, save, tmp_path):
    splits = split_dataset(save("data.jsonl", items), ratio="8:2:0", **options)
    assert (len(splits.train) + len(splits.val), splits.test, splits.jsonl("test")) == (20, [], b"")
    splits.write(tmp_path / "out")
    assert read_split_dir(tmp_path / "out").digest == splits.digest


def test_val_is_cut_from_train_and_test_is_kept(items, save):
    save("data/train.jsonl", items[:15])
    folder = save("data/test.jsonl", items[15:]).parent
    splits = read_split_dir(folder)
    assert (len(splits.val), splits.test) == (3, items[15:])
    assert sorted(splits.train + splits.val, key=str) == items[:15]
    assert read_split_dir(folder, val_share=0.4, by="order", order="id").val == items[9:15]


def test_a_folder_may_have_no_test_but_not_an_empty_one(items, save):
    save("data/train.jsonl", items[:15])
    folder = save("data/dev.jsonl", items[15:]).parent
    assert read_split_dir(folder).manifest.counts == {"train": 15, "val": 5, "test": 0}
    with pytest.raises(UserError, match="stratify cannot apply"):
        read_split_dir(folder, stratify="id")
    save("data/test.jsonl", "")
    with pytest.raises(UserError, match="has no test items"):
        read_split_dir(folder)


def test_overlap_is_kept_or_dropped_from_the_earlier_split(save, caplog):
    for name, rows in {"train": [1, 2, 3, 3], "val": [4, 5], "test": [3, 5, 6]}.items():
        folder = save(f"data/{name}.jsonl", rows).parent
    with pytest.raises(UserError, match=r"overlap option to drop.* or to keep"):
        read_split_dir(folder)
    assert read_split_dir(folder, overlap="keep").train == [1, 2, 3, 3]
    dropped = read_split_dir(folder, overlap="drop")
    assert (dropped.train, dropped.val, dropped.test) == ([1, 2], [4], [3, 5, 6])
    assert "1 item is in both train and test; dropped from train" in caplog.text


def test_numpy_values_work_where_python_s_do(items, save):
    source = save("data.jsonl", items)
    assert split_dataset(source, seed=np.int64(3)).digest == split_dataset(source, seed=3).digest
    splits = Splits.from_items({"train": np.arange(2), "val": [{"x": np.float32(0.5)}], "test": [np.ones(1)]})
    assert (splits.train, splits.val, splits.test) == ([0, 1], [{"x": 0.5}], [[1.0]])
    planned = BatchPlanner(items, batch_size=np.int64(4), seed=np.int64(1)).plan(np.int64(2))
    assert planned == BatchPlanner(items, batch_size=4, seed=1).plan(2)
