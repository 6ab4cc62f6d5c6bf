from collections import Counter
from dataclasses import replace
from datetime import date, timedelta

import numpy as np
import pytest

from branchwork.data.splits import Splits
from branchwork.errors import UserError
from branchwork.workloads.research.competition.holdout import describe, folds, hold_back, small_sample
from branchwork.workloads.research.competition.model import FileColumn, RowFile
from support.scored_competitions import DEFAULTS, competition

ROWS = np.arange(600)


def parts(contest, options=DEFAULTS, classes=False, seed=0):
    return [[row for row, _ in items] for items in hold_back(contest, options, classes, seed).values()]


def folds_of(contest, options=DEFAULTS, classes=False, seed=0):
    return folds(contest, options, classes, *parts(contest, options, classes)[:2], seed)


def with_column(name, train, test):
    return competition(ROWS / 7, {name: train}, {"id": range(600, 600 + len(test)), name: test})


def days(numbers, form):
    return [(date(2023, 1, 1) + timedelta(int(number))).strftime(form) for number in numbers]


def test_every_row_is_in_one_split_and_its_checksum_follows_its_cells():
    items = hold_back(competition(ROWS), DEFAULTS, False, 0)
    assert Splits.from_items(items).manifest.counts == {"train": 390, "val": 105, "test": 105}
    assert sorted(row for part in items.values() for row, _ in part) == list(ROWS)
    assert (
        items
        == hold_back(competition(ROWS), DEFAULTS, False, 0)
        != hold_back(competition(ROWS), DEFAULTS, False, 1)
    )
    changed = hold_back(competition([-1, *ROWS[1:]]), DEFAULTS, False, 0)
    assert [row for name in items for row, sum_ in items[name] if [row, sum_] not in changed[name]] == [0]


@pytest.mark.parametrize("seed", range(5))
def test_classes_keep_their_shares_and_rare_ones_stay_trainable(seed):
    y = np.array([*"a" * 400, *"b" * 186, *"c" * 8, *"ddee", "f", "g"])
    contest = competition(y)
    train, _, test = parts(contest, classes=True, seed=seed)
    counts = Counter(y[test])
    assert [counts[label] for label in "abc"] == pytest.approx([70, 32.5, 1.4], abs=1.6)
    for rows in [train, *(fold.train_rows for fold in folds_of(contest, classes=True, seed=seed))]:
        assert set(y[rows]) == set(y)


def test_a_numeric_target_is_spread_evenly():
    assert set(np.bincount(np.array(parts(competition(ROWS))[2]) // 60)) <= {10, 11}


def test_a_fresh_seed_gives_other_folds_of_the_same_rows_in_no_order():
    contest = competition(ROWS // 300)
    train, val, test = parts(contest, classes=True)
    first, second = (folds_of(contest, classes=True, seed=seed) for seed in (1, 2))
    assert len(first) == 5
    assert set(first[0].test_rows) != set(second[0].test_rows)
    for each in first, second:
        assert sorted(row for fold in each for row in fold.test_rows) == sorted(train + val)
        assert all(sorted(fold.train_rows + fold.test_rows) == sorted(train + val) for fold in each)
    for rows in test, first[0].test_rows:
        assert np.count_nonzero(np.diff(np.array(rows) // 300)) > 30


def test_a_large_table_has_one_fold_unless_more_are_asked_for():
    contest = competition(np.arange(10_001))
    train, val, _ = parts(contest)
    [fold] = folds_of(contest)
    assert (fold.train_rows, sorted(fold.test_rows)) == (train, sorted(val))
    assert len(folds_of(contest, DEFAULTS.replace(folds=3))) == 3


@pytest.mark.parametrize(
    ("name", "form"),
    [
        ("d", "%Y-%m-%d"),
        ("d", "%-m/%-d/%Y %-H:%M"),
        ("d", "%d.%m.%Y"),
        ("d", "%-m/%-d/%y %I:%M %p"),
        ("d", "%d-%b-%y"),
        ("d", "%B %-d, %Y"),
        ("d", "%Y-%m-%dT%H:%M:%S+01:00"),
        ("TransactionDT", "%Y%j"),
    ],
)
def test_a_later_test_means_that_no_run_trains_on_the_future(name, form):
    day = np.random.default_rng(0).permutation(ROWS // 4)
    contest = with_column(name, days(day, form), days(range(150, 180), form))
    train, val, test = parts(contest)
    assert f"by time, the latest in {name!r}" in describe(contest, DEFAULTS, False)
    windows = folds_of(contest)
    assert len(windows) == 5
    for earlier, later in [(train, val), (val, test), *windows]:
        assert day[earlier].max() < day[later].min()


@pytest.mark.parametrize(("suffix", "count"), [("png", 1), ("txt", 5)])
def test_pictures_get_one_fold_and_a_smaller_sample(suffix, count):
    files = [[RowFile(f"{row}.{suffix}", f"{row}.{suffix}")] for row in ROWS]
    column = FileColumn(name="id", train=files, test=[], cells_in_test=None)
    contest = replace(competition(ROWS), file_columns=(column,))
    assert len(folds_of(contest)) == count
    assert (small_sample(contest, DEFAULTS, False, ROWS, 0) is None) == (suffix == "txt")


def test_a_few_pictures_are_validated_over_folds():
    column = FileColumn(name="id", train=[[RowFile("a.png", "a.png")]] * 60, test=[], cells_in_test=None)
    assert len(folds_of(replace(competition(ROWS[:60]), file_columns=(column,)))) == 5


@pytest.mark.parametrize("name", ["t", "step", "days_open"])
def test_a_counter_of_time_that_goes_on_in_the_test_is_a_time(name):
    train, val, test = parts(with_column(name, ROWS // 4, 150 + ROWS[:40] // 4))
    assert max(train) < min(val) < max(val) < min(test)


def test_whole_days_are_held_back_if_the_test_has_other_days():
    hours = [f"{day} {row % 10:02}:00" for row, day in enumerate(days(ROWS // 10 * 2, "%Y-%m-%d"))]
    train, _, test = parts(with_column("at", hours, days(ROWS[:50] * 2 + 1, "%Y-%m-%d 05:00")))
    assert {row // 10 for row in train}.isdisjoint(row // 10 for row in test)


def test_a_date_may_be_spread_over_columns():
    month = ROWS % 6 + 1
    test = {"id": [600, 601], "Year": [2024] * 2, "Month": [9, 10]}
    contest = competition(ROWS, {"Year": [2024] * 600, "Month": month}, test)
    assert [set(month[part]) for part in parts(contest)] == [{1, 2, 3, 4}, {5}, {6}]


def test_hours_are_in_the_order_of_the_day():
    hours = ["1/13/24 12:30 AM", "1/13/24 9:30 AM", "1/13/24 12:10 PM"]
    found = parts(competition(ROWS, {"at": hours * 200}), DEFAULTS.replace(order="at"))
    assert [{row % 3 for row in part} for part in found] == [{0}, {1}, {2}]


def test_a_test_of_one_class_is_refused_before_anything_is_spent():
    with pytest.raises(UserError, match="of one class"):
        hold_back(competition(ROWS == 0), DEFAULTS, True, 0)


def test_new_values_in_the_test_mean_whole_groups():
    patient = ROWS % 75
    contest = with_column("patient", patient, 75 + ROWS[:80] // 8)
    train, val, test = parts(contest)
    assert "groups of 'patient'" in describe(contest, DEFAULTS, False)
    for one, other in [(train, val), (train + val, test), *folds_of(contest)]:
        assert not set(patient[one]) & set(patient[other])


@pytest.mark.parametrize(
    ("name", "train", "test"),
    [
        ("row_number", ROWS, ROWS + 600),
        ("date", days(ROWS, "%Y-%m-%d"), days(ROWS[::5], "%Y-%m-%d")),
        ("city", ROWS % 30, ROWS % 33),
        ("is_test", ROWS * 0, ROWS * 0 + 1),
        ("note", ["" if row % 2 else row for row in ROWS], ROWS + 600),
        ("city", [f"CITY {row % 30}" for row in ROWS], [f"City {row % 30}" for row in ROWS]),
        ("rooms", ROWS % 8, ROWS % 8 * 1.0),
        ("opened", days(ROWS % 40, "%d/%m/%Y"), days(ROWS % 40, "%Y-%m-%d")),
        ("at", days(ROWS % 40, "%Y-%m-%d 09:00"), days(ROWS % 40, "%Y-%m-%d 09:00:00")),
        ("plan", ["ab"[row % 2] if row % 50 else "" for row in ROWS], ["c"] * 100),
    ],
)
def test_other_columns_leave_the_choice_random(name, train, test):
    assert "at random" in describe(with_column(name, train, test), DEFAULTS, False)


@pytest.mark.parametrize(("shift", "together"), [(0, False), (20, True)])
def test_copies_stay_together_only_if_the_real_test_has_none(shift, together):
    a, b = ROWS % 300 // 20, ROWS % 300 % 20 + ROWS % 300 // 20 % 2 * 20
    contest = competition(ROWS, {"a": a, "b": b}, {"id": ROWS + 600, "a": a, "b": (b + shift) % 40})
    train, _, test = parts(contest)
    assert {row % 300 for row in train}.isdisjoint(row % 300 for row in test) == together


def test_three_groups_of_any_size_fill_every_split():
    contest, options = competition(ROWS, {"site": ROWS.clip(0, 2)}), DEFAULTS.replace(group="site")
    assert sorted(map(len, parts(contest, options))) == [1, 1, 598]
    assert all(fold.train_rows and fold.test_rows for fold in folds_of(contest, options))


@pytest.mark.parametrize(
    ("contest", "keys", "message"),
    [
        (competition(range(9)), {}, "has 9 rows"),
        (competition(ROWS, {"site": ROWS % 2}), {"group": "site"}, "need 3 different groups"),
        (competition(ROWS, {"site": ROWS}), {"group": "sight"}, "did you mean 'site'"),
        (competition(ROWS, {"d": ["soon"] * 600}), {"order": "d"}, "neither dates nor numbers"),
        (competition(ROWS, {"d": ["1/2/2024", "2/1/2024"] * 300}), {"order": "d"}, "day or the month"),
    ],
)
def test_rows_that_cannot_be_held_back_get_a_message(contest, keys, message):
    with pytest.raises(UserError, match=message):
        hold_back(contest, DEFAULTS.replace(**keys), False, 0)


@pytest.mark.parametrize("keys", [{}, {"group": "day"}, {"order": "day"}])
def test_a_small_sample_has_every_class_several_times(keys):
    rows = np.arange(8000)
    y, day = np.where(rows % 400 == 0, 2, rows % 2), rows // 10
    contest, options = competition(y, {"day": day}), DEFAULTS.replace(**keys)
    train, test = small_sample(contest, options, True, rows[:6000], 0)
    assert 300 < len(train + test) == len({*train, *test} & {*range(6000)}) <= 1000
    assert min(np.bincount(y[train])) >= 5
    assert set(y[train]) == set(y[test]) == {0, 1, 2}
    assert not keys or set(day[train]).isdisjoint(day[test])
    assert small_sample(contest, options, True, rows[:900], 0) is None
