import numpy as np
import pytest

from branchwork.workloads.research.competition.baseline import constant_solution
from branchwork.workloads.research.competition.scoring import Scorer
from branchwork.workloads.research.competition.submission import read_submission
from support.scored_competitions import competition, run_solution

AWKWARD = 'é\'"""\\\n$body {x}, statistics.'


def constants(contest, score, folder):
    scorer = Scorer(contest, score, folder)
    file = run_solution({"main.py": constant_solution(contest, scorer)}, contest, folder)
    submission = scorer.checked(read_submission(file, contest.sample, contest))
    return [cell for name in contest.predicted for cell in submission[name].unique().to_pylist()]


@pytest.mark.parametrize(
    ("score", "contest", "expected"),
    [
        ("rmse", competition({"a": [1, 2, 9], "b": [0, 0, 3]}), [4, 1]),
        ("mae", competition([1, 2, 9]), [2]),
        ("mape", competition([1, 4, 9]), [1]),
        ("rmsle", competition([0, 8]), [2]),
        ("log_rmse", competition([1, 9]), [3]),
        ("auc", competition(["no", "yes", "no", "no"]), [0.25]),
        ("logloss", competition([AWKWARD, "b", "b", "b"], classes=["b", AWKWARD]), [0.75, 0.25]),
        ("sklearn.metrics:mean_squared_error", competition([1.5, 2.5]), [2]),
    ],
)
def test_the_first_solution_predicts_the_best_number(tmp_path, score, contest, expected):
    assert np.array(constants(contest, score, tmp_path), float) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("score", "contest", "expected"),
    [
        ("accuracy", competition({AWKWARD: ["a", AWKWARD, AWKWARD]}), AWKWARD),
        ("f1", competition([0, 0, 1]), "1"),
        ("map@2", competition("abbccc"), "c b"),
        ("sklearn.metrics:accuracy_score", competition([0, 2, 2]), "2"),
    ],
)
def test_the_first_solution_predicts_the_best_label(tmp_path, score, contest, expected):
    assert constants(contest, score, tmp_path) == [expected]
