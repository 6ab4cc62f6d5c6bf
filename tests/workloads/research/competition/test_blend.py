import re

import numpy as np
import pytest

from branchwork.workloads.research.competition.blend import Member, blend, parts_of
from branchwork.workloads.research.competition.metrics import goal_of
from branchwork.workloads.research.competition.scoring import Scorer
from branchwork.workloads.research.competition.submission import read_probabilities, read_submission
from support.scored_competitions import competition, run_solution

N = 200
ROWS = range(N)
Y = np.arange(N) % 3
MAIN = """import os, shutil
assert os.path.exists("input/train.csv")
for name in os.listdir("saved"):
    shutil.copy(f"saved/{name}", name)
"""


def as_pandas_might(names, values):
    """With an index, ids and labels as floats, and the rows in another order."""
    lines = [",".join(map(str, [row, float(row), *np.atleast_1d(values[row])])) for row in reversed(ROWS)]
    return "\n".join([f",id,{names}", *lines, ""])


def member(name, code, contest, folder):
    file = run_solution(code, contest, folder / name)
    probabilities = read_probabilities(file.with_name("probabilities.csv"), contest.sample, contest)
    return Member(name, code, read_submission(file, contest.sample, contest), probabilities)


def solution(form, seed):
    random = np.random.default_rng(seed)
    shares = np.exp((Y[:, None] == range(3)) * 1.2 + random.normal(size=(N, 3)))
    shares /= shares.sum(axis=1, keepdims=True) * (1 + seed)
    labels = as_pandas_might("y", shares.argmax(axis=1).astype(float))
    lists = as_pandas_might("y", [f"{a} {b}" for a, b, _ in np.argsort(-shares)])
    by_class = as_pandas_might("0.0,1.0,2.0", shares)
    files = {
        "numbers": {"submission": as_pandas_might("y", (Y + 1) * np.exp(random.normal(0, 0.4, N)))},
        "classes": {"submission": by_class},
        "labels": {"submission": labels},
        "labels and probabilities": {"submission": labels, "probabilities": by_class},
        "lists": {"submission": lists, "probabilities": by_class},
    }[form]
    return {"main.py": MAIN} | {f"saved/{name}.csv": text for name, text in files.items()}


def blended(contest, score, members, folder):
    """The blend as a member, once its program is seen to score what its hypothesis says."""
    scorer = Scorer(contest, score, folder)
    hypothesis, code = blend(contest, scorer, goal_of(score), ROWS, members)
    result = member(f"blend-of-{members[0].id}", code, contest, folder)
    promised, best = map(float, re.search(r"scores (\S+), against (\S+)\.", hypothesis).groups())
    assert scorer.value(ROWS, result.predictions) == pytest.approx(promised, rel=1e-5)
    assert promised > best if goal_of(score) == "maximize" else promised < best
    return hypothesis, result


@pytest.mark.parametrize(
    ("score", "form", "contest", "method"),
    [
        ("rmse", "numbers", competition(Y + 1), "mean of their predictions"),
        ("rmsle", "numbers", competition(Y + 1), "logarithms"),
        ("log_rmse", "numbers", competition(Y + 1), "logarithms"),
        ("logloss", "classes", competition(Y, classes="210"), "probabilities"),
        ("accuracy", "labels", competition(Y), "a vote"),
        ("f1_macro", "labels and probabilities", competition(Y), "probabilities"),
        ("map@2", "lists", competition(Y), "probabilities"),
    ],
)
def test_the_program_scores_as_its_weights_promised(tmp_path, score, form, contest, method):
    members = [member(str(seed), solution(form, seed), contest, tmp_path) for seed in range(3)]
    hypothesis, result = blended(contest, score, members, tmp_path)
    assert method in hypothesis
    assert parts_of(result.code) == 3
    assert (result.probabilities is None) == (form in ("numbers", "classes"))


def test_a_blend_can_be_a_member_of_another(tmp_path):
    contest, form = competition(Y), "labels and probabilities"
    members = [member(str(seed), solution(form, seed), contest, tmp_path) for seed in range(3)]
    _, first = blended(contest, "accuracy", members[:2], tmp_path)
    _, second = blended(contest, "accuracy", [first, members[2]], tmp_path)
    assert [parts_of(each.code) for each in (members[0], first, second)] == [1, 2, 3]


@pytest.mark.parametrize(
    ("score", "form", "seeds"), [("rmse", "numbers", [0, 0]), ("accuracy", "labels", [0, 1])]
)
def test_there_is_no_blend_of_copies_or_vote_of_two(tmp_path, score, form, seeds):
    contest = competition(Y)
    members = [member(str(i), solution(form, seed), contest, tmp_path) for i, seed in enumerate(seeds)]
    assert blend(contest, Scorer(contest, score, tmp_path), goal_of(score), ROWS, members) is None
