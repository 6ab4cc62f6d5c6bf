from functools import partial
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics as sk

from branchwork.errors import UserError
from branchwork.workloads.research.competition.metrics import METRICS, goal_of
from branchwork.workloads.research.competition.scoring import Scorer
from support.scored_competitions import DEFAULTS, competition, table

N = 40
_random = np.random.default_rng(0)
AMOUNTS = _random.integers(1, 25, (2, N)) / 2
TWO = _random.integers(0, 2, N), _random.integers(0, 11, N).clip(1, 9) / 10
FLAGS = _random.integers(0, 2, (2, N))
GRADES = _random.integers(8, 12, (2, N))


def mean_of(loss):
    return lambda y, p: np.mean(loss(y, p))


ORACLES = {
    "rmse": (AMOUNTS, lambda y, p: sk.mean_squared_error(y, p) ** 0.5),
    "mse": (AMOUNTS, sk.mean_squared_error),
    "mae": (AMOUNTS, sk.mean_absolute_error),
    "rmsle": (AMOUNTS, lambda y, p: sk.mean_squared_log_error(y, p) ** 0.5),
    "log_rmse": (AMOUNTS, lambda y, p: sk.mean_squared_error(np.log(y), np.log(p)) ** 0.5),
    "mape": (AMOUNTS, sk.mean_absolute_percentage_error),
    "smape": (AMOUNTS, mean_of(lambda y, p: 100 * abs(y - p) / ((y + p) / 2))),
    "r2": (AMOUNTS, sk.r2_score),
    "pearson": (AMOUNTS, lambda y, p: stats.pearsonr(y, p)[0]),
    "spearman": (AMOUNTS, lambda y, p: stats.spearmanr(y, p)[0]),
    "gini": (TWO, lambda y, p: 2 * sk.roc_auc_score(y, p) - 1),
    "auc": (TWO, sk.roc_auc_score),
    "average_precision": (TWO, sk.average_precision_score),
    "logloss": (TWO, sk.log_loss),
    "columnwise_logloss": (TWO, sk.log_loss),
    "brier": (TWO, sk.brier_score_loss),
    "accuracy": (GRADES, sk.accuracy_score),
    "balanced_accuracy": (GRADES, sk.balanced_accuracy_score),
    "f1": (FLAGS, sk.f1_score),
    "f1_macro": (GRADES, partial(sk.f1_score, average="macro")),
    "f1_micro": (GRADES, partial(sk.f1_score, average="micro")),
    "f1_weighted": (GRADES, partial(sk.f1_score, average="weighted")),
    "f1_samples": (GRADES, sk.accuracy_score),
    "mcc": (GRADES, sk.matthews_corrcoef),
    "qwk": (GRADES, partial(sk.cohen_kappa_score, weights="quadratic")),
}


def value(score, contest, base=Path(), **predicted):
    return Scorer(contest, score, base).value(range(len(contest.train)), table(**predicted))


@pytest.mark.parametrize("name", METRICS)
def test_a_metric_and_its_jackknife_agree_with_the_oracle(name):
    (y, p), oracle = ORACLES[name]
    scorer = Scorer(competition(y), name, Path())
    without = np.array([oracle(np.delete(y, row), np.delete(p, row)) for row in range(N)])
    expected = oracle(y, p) + (N - 1) * (without.mean() - without)
    assert scorer.value(range(N), table(y=p)) == pytest.approx(oracle(y, p))
    assert sorted(scorer.scores(range(N), table(y=p), DEFAULTS)) == pytest.approx(sorted(expected))


@pytest.mark.parametrize(
    ("score", "goal"),
    [
        ("RMSE", "minimize"),
        ("Log Loss", "minimize"),
        ("MCRMSE", "minimize"),
        ("rmse-log", "minimize"),
        ("roc_auc_score", "maximize"),
        ("Mean column-wise ROC AUC", "maximize"),
        ("Macro F1-score", "maximize"),
        ("R^2", "maximize"),
        ("MAP@3", "maximize"),
        ("f1(a:b)", "maximize"),
        ("mine.py:score", None),
    ],
)
def test_a_usual_spelling_sets_the_goal(score, goal):
    assert goal_of(score) == goal


def test_an_unknown_name_gets_a_suggestion():
    with pytest.raises(UserError, match="did you mean 'accuracy'"):
        goal_of("acuracy")


def test_class_columns_are_matched_by_label_and_rescaled_and_clipped():
    y, p = GRADES[0], np.random.default_rng(1).random((N, 4))
    contest = competition(y, classes=["11", "10", "9", "8"])
    columns = dict(zip(["8", "9", "10", "11"], p.T, strict=True))
    shares = p / p.sum(axis=1, keepdims=True)
    assert value("logloss", contest, **columns) == pytest.approx(sk.log_loss(y, shares))
    assert value("auc", contest, **columns) == pytest.approx(sk.roc_auc_score(y[:, None] == range(8, 12), p))
    columns = dict(zip(columns, shares.T, strict=True))
    assert value("sklearn.metrics:log_loss", contest, **columns) == pytest.approx(sk.log_loss(y, shares))
    assert value("logloss", competition([0, 1]), y=[1, 0]) == pytest.approx(-np.log(1e-15))


def test_several_targets_are_averaged_unless_they_are_rival_classes():
    errors = value("mcrmse", competition({"a": [0, 1], "b": [0, 2]}), a=[1, 2], b=[3, 5])
    assert errors == pytest.approx(2)
    rivals = competition({"a": [1, 0], "b": [0, 1]})
    assert value("logloss", rivals, a=[0.1, 0.1], b=[0.1, 0.1]) == pytest.approx(np.log(2))
    assert value("columnwise_logloss", rivals, a=[0.1, 0.1], b=[0.1, 0.1]) == pytest.approx(-np.log(0.3))
    y, p = np.random.default_rng(2).integers(0, 2, (2, 3, N))
    found = value(
        "f1_macro", competition(dict(zip("abc", y, strict=True))), **dict(zip("abc", p, strict=True))
    )
    assert found == pytest.approx(sk.f1_score(y.T, p.T, average="macro"))


def test_lists_of_labels_count_each_guess_once():
    contest = competition(["a", "b", "c", "a b"])
    guesses = ["a a a", "a c b", "a b d c", "b c a"]
    assert value("map@3", contest, y=guesses) == pytest.approx((1 + 1 / 3 + 0 + (1 + 2 / 3) / 2) / 4)
    assert value("f1_samples", contest, y=guesses) == pytest.approx((1 + 2 / 4 + 2 / 5 + 4 / 5) / 4)


@pytest.mark.parametrize("score", ["pearson", "spearman", "gini"])
def test_a_constant_has_no_correlation(score):
    assert value(score, competition(AMOUNTS[0]), y=[0.1] * N) == 0


@pytest.mark.parametrize(
    ("score", "labels"), [("auc", ["No", "Yes"]), ("auc", [False, True]), ("auc(cat)", ["dog", "cat"])]
)
def test_the_positive_class_is_the_usual_or_the_named_one(score, labels):
    assert value(score, competition(labels), y=[0.2, 0.9]) == 1
    assert f"is '{labels[1]}'" in Scorer(competition(labels), score, Path()).about


@pytest.mark.parametrize(
    ("score", "contest", "message"),
    [
        ("rmse", competition(["cat", "dog"]), "needs numbers, but 'y' holds 'cat'"),
        ("rmsle", competition([3, -2]), "labels of 0 or more, but 'y' holds '-2'"),
        ("log_rmse", competition([3, 0]), "labels above 0"),
        ("mape", competition([3, 0]), "other than 0"),
        ("auc", competition([1, 1]), "needs two classes"),
        ("auc", competition([1, 2]), r"which class .* auc\(2\)"),
        ("f1", competition(["cat", "dog"]), r"which class .* f1\(dog\)"),
        ("f1(cow)", competition(["cat", "dog"]), "names a class that 'y' lacks"),
        ("f1", competition([0, 1, 2]), "choose f1_macro"),
        ("logloss", competition([0, 1, 2]), "no column for each"),
        ("accuracy", competition(np.arange(30) / 7), "30 different numbers"),
        ("accuracy", competition("ab", classes="ab"), "a column for each class"),
        ("qwk", competition(["low", "high"]), "to know their order"),
        ("missing.py:score", competition([0, 1]), "cannot load missing.py:score"),
        ("math:pi", competition([0, 1]), "not a function"),
        ("sklearn.metrics:mean_absolute_error", competition("abc"), "failed when it was given the labels"),
    ],
)
def test_a_metric_that_does_not_suit_is_refused(score, contest, message):
    with pytest.raises(UserError, match=message):
        Scorer(contest, score, Path())


@pytest.mark.parametrize(
    ("function", "name", "classes"),
    [
        ("mean_absolute_error", "mae", False),
        ("roc_auc_score", "auc", True),
        ("accuracy_score", "accuracy", True),
        ("f1_score", "f1", True),
    ],
)
def test_functions_of_scikit_learn_work_as_they_are(function, name, classes):
    (y, p), oracle = ORACLES[name]
    scorer = Scorer(competition(y), f"sklearn.metrics:{function}", Path())
    assert np.mean(scorer.scores(range(N), table(y=p), DEFAULTS)) == pytest.approx(oracle(y, p))
    assert scorer.is_classification == classes


def test_a_function_gets_true_and_false_as_booleans():
    contest = competition([True, True, False], example=False)
    assert value("sklearn.metrics:recall_score", contest, y=[True, False, False]) == 0.5


def test_a_function_in_a_file_gets_words_as_words(tmp_path):
    (tmp_path / "statistics.py").write_text(
        "def cats(y, p):\n    return ((y == 'cat') & (p == 'cat')).sum()\n"
    )
    contest = competition(["cat", "dog", "cat"], example="cat")
    assert value("statistics.py:cats", contest, tmp_path, y=["cat", "cat", "dog"]) == 1
