import random
from collections import Counter
from unicodedata import normalize

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from skillopt.datasets.base import SplitDataLoader, _compute_split_counts

from branchwork.config.ratio import parse_ratio
from branchwork.data import read_split_dir, split_dataset
from branchwork.data.assign import by_hash, by_shuffle, split_counts
from branchwork.data.items import make_rows

NAMES = ("train", "val", "test")


@pytest.mark.parametrize(
    ("count", "ratio", "seed"),
    [(20, "2:1:7", 42), (32, "2:1:7", 0), (101, "1:1:1", 7), (997, "80:10:10", -3)],
)
def test_shuffle_equals_skillopt_and_each_reads_the_folder_of_the_other(count, ratio, seed, save, tmp_path):
    source = save("data.jsonl", [{"id": n} for n in range(count)])
    theirs = SplitDataLoader(data_path=source, split_ratio=ratio, split_seed=seed, seed=seed)
    theirs.setup({"out_root": tmp_path})
    ours = split_dataset(source, ratio=ratio, seed=seed)
    assert [ours[name] for name in NAMES] == [theirs.get_split_items(name) for name in NAMES]
    assert read_split_dir(theirs.split_dir).digest == ours.digest

    ours.write(tmp_path / "ours")
    reader = SplitDataLoader(split_dir=str(tmp_path / "ours"), split_mode="split_dir")
    reader.setup({})
    assert [ours[name] for name in NAMES] == [reader.get_split_items(name) for name in NAMES]


@pytest.mark.parametrize("weights", [(2, 1, 7), (8, 1, 1), (70, 15, 15), (1, 1, 1), (1, 4, 1), (5, 2, 3)])
def test_counts_equal_skillopts_at_every_size(weights):
    shares = parse_ratio(":".join(map(str, weights)))
    for total in range(500):
        assert tuple(split_counts(total, shares)) == _compute_split_counts(total, weights)


def test_tied_remainders_go_to_the_larger_weight_and_then_to_the_earlier_split():
    assert split_counts(15, parse_ratio("2:1:7")) == [3, 1, 11]
    assert split_counts(10, parse_ratio("1:1:1")) == [4, 3, 3]


def test_seed_0_is_a_seed(items, save):
    shuffled = list(items)
    random.Random(0).shuffle(shuffled)
    splits = split_dataset(save("data.jsonl", items), seed=0)
    assert splits.train + splits.val + splits.test == shuffled


@pytest.mark.parametrize("method", [by_shuffle, by_hash])
@settings(max_examples=40)
@given(
    st.lists(st.tuples(st.integers(0, 9), st.integers(0, 2))), st.sampled_from([None, "who"]), st.integers()
)
def test_every_row_is_kept_and_no_group_is_in_two_splits(method, pairs, group, seed):
    rows = make_rows((("", {"who": who, "what": what}) for who, what in pairs), group)
    parts = method(rows, parse_ratio("2:1:7"), seed)
    assert Counter(row for part in parts for row in part) == Counter(rows)
    assert sum(len({row.group for row in part}) for part in parts) == len({row.group for row in rows})


@pytest.mark.parametrize("by", ["shuffle", "hash"])
def test_identical_items_stay_together_whatever_their_field_order_and_encoding_of_accents(by, items, save):
    mirrored = [{key: normalize("NFD", item[key]) for key in reversed(item)} for item in items]
    splits = split_dataset(save("twice.jsonl", items + mirrored), ratio="1:1:1", by=by)
    assert all(set(Counter(item["id"] for item in splits[name]).values()) == {2} for name in NAMES)


def test_spellings_of_one_group_stay_together(save):
    spellings = [[7, 7.0, "7", " 7"], ["Zo\u00eb", "Zoe\u0308"], ["Ann"]]
    items = [{"who": who, "person": n} for n, forms in enumerate(spellings) for who in forms]
    splits = split_dataset(save("people.jsonl", items), ratio="1:1:1", group="who")
    assert sorted([item["person"] for item in splits[name]] for name in NAMES) == [[0] * 4, [1] * 2, [2]]


@pytest.mark.parametrize("seed", range(4))
def test_a_large_group_squeezes_no_split_out(seed, save):
    items = [{"id": n, "who": min(n, 2)} for n in range(50)]
    splits = split_dataset(save("data.jsonl", items), group="who", seed=seed)
    assert sorted(splits.manifest.counts.values()) == [1, 1, 48]


def test_with_hash_neither_new_rows_nor_another_order_move_a_row(save):
    items = [{"id": n} for n in range(2000)]
    before = split_dataset(save("before.jsonl", items[:1000]), by="hash")
    after = split_dataset(save("after.jsonl", items), by="hash")
    assert all(before[name] == [item for item in after[name] if item["id"] < 1000] for name in NAMES)
    assert split_dataset(save("reversed.jsonl", items[::-1]), by="hash").digest == after.digest
    assert split_dataset(save("after.jsonl", items), by="hash", seed=1).digest != after.digest
    assert after.manifest.counts == pytest.approx({"train": 400, "val": 200, "test": 1400}, abs=50)
