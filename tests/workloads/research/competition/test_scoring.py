from pathlib import Path

import numpy as np
import pytest

from branchwork.errors import UserError
from branchwork.statistics import paired_interval
from branchwork.workloads.research.competition.scoring import Scorer
from branchwork.workloads.research.running.limits import Crash
from support.scored_competitions import DEFAULTS, competition, table


@pytest.mark.parametrize(
    ("score", "cell", "message"),
    [
        ("rmse", "", "1 of 2 do not, such as an empty cell"),
        ("rmse", "nan", "a finite number"),
        ("rmse", "-inf", "a finite number"),
        ("rmse", "1e200", "a finite number"),
        ("rmse", "[0.5]", r"such as '\[0.5\]'"),
        ("rmsle", "-0.1", "of 0 or more"),
        ("logloss", "1.2", "a probability from 0 to 1"),
        ("accuracy", "0.7", "one of the classes '0', '1', not a probability"),
        ("accuracy", "2", "such as '2'"),
        ("sklearn.metrics:accuracy_score", "0.7", "not a probability"),
    ],
)
def test_an_unfit_cell_is_a_crash_that_shows_it(score, cell, message):
    with pytest.raises(Crash, match=message):
        Scorer(competition([0, 1]), score, Path()).checked(table(y=[1, cell]))


def test_a_row_with_no_probability_is_a_crash():
    with pytest.raises(Crash, match="every class is 0"):
        Scorer(competition("ab", classes="ab"), "logloss", Path()).checked(table(a=[1, 0], b=[0, 0]))


@pytest.mark.parametrize(
    ("labels", "written", "spelled"),
    [
        ([0, 1], ["1.0", "False"], ["1", "0"]),
        ([False, True], ["1", "false"], ["True", "False"]),
        (["01", "02"], ["2", "1.0"], ["02", "01"]),
        (["1.1", "1.10"], ["1.10", "1.1"], ["1.10", "1.1"]),
        (["0", "1", "1.0"], ["1.0", "1"], ["1", "1"]),
    ],
)
def test_labels_are_spelled_as_the_data_spells_them(labels, written, spelled):
    checked = Scorer(competition(labels), "accuracy", Path()).checked(table(id=[5, 6], y=written))
    assert checked == table(id=[5, 6], y=spelled)


def test_scores_average_to_the_metric_whatever_the_order_of_rows():
    random = np.random.default_rng(0)
    y, p = random.integers(0, 2, 900), random.random(900)
    scorer, rows = Scorer(competition(y), "auc", Path()), np.arange(100, 800)
    shuffled = random.permutation(rows)
    scores = scorer.scores(rows, table(y=p[rows]), DEFAULTS)
    assert len(scores) == 50
    assert scores == scorer.scores(shuffled, table(y=p[shuffled]), DEFAULTS)
    assert np.mean(scores) == pytest.approx(scorer.value(rows, table(y=p[rows])), rel=1e-12)


@pytest.mark.parametrize(("key", "blocks"), [("group", 40), ("order", 20)])
def test_blocks_are_whole_groups_or_stretches_of_time(key, blocks):
    day = np.arange(400) % 40
    scorer = Scorer(competition(day, {"day": day}), "mae", Path())
    scores = scorer.scores(range(400), table(y=[0] * 400), DEFAULTS.replace(**{key: "day"}))
    assert sorted(scores) == pytest.approx(np.arange(40).reshape(blocks, -1).mean(axis=1))


@pytest.mark.parametrize("score", ["auc", "sklearn.metrics:roc_auc_score"])
def test_a_block_that_holds_the_only_positive_row_leaves_the_scores_finite(score):
    scorer = Scorer(competition([1] + [0] * 10), score, Path())
    assert np.mean(scorer.scores(range(11), table(y=[7.5, *range(10)]), DEFAULTS)) == pytest.approx(0.8)


def test_rows_of_one_class_get_a_message():
    with pytest.raises(UserError, match="undefined on 2 held-back rows"):
        Scorer(competition([1, 0, 0]), "auc", Path()).value([1, 2], table(y=[0.1, 0.2]))


@pytest.mark.parametrize("score", ["rmse", "auc", "accuracy"])
def test_the_paired_interval_of_equally_good_solutions_holds_zero(score):
    random, trials, size = np.random.default_rng(0), 200, 200
    y = random.integers(0, 2, trials * size)
    scorer, covered = Scorer(competition(y), score, Path()), 0
    for rows in np.arange(len(y)).reshape(trials, size):
        both = y[rows] + random.normal(0, 0.6, size) + random.normal(0, 0.4, (2, size))
        both = both > 0.5 if score == "accuracy" else both
        low, high = paired_interval(*(scorer.scores(rows, table(y=p), DEFAULTS) for p in both))
        covered += low <= 0 <= high
    assert 0.91 <= covered / trials <= 0.99
