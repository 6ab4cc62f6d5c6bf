"""From a competition's folder to its submission, with the scripted server and the real sandbox."""

import csv
import os
import shutil
import subprocess
import sys

import pytest

from branchwork import api
from branchwork.api.session import read_campaign
from branchwork.errors import UserError
from branchwork.ledger.view import load_note
from branchwork.runtime.environment import variables
from branchwork.workloads.research.harnesses.choice import harness_of, project_of
from branchwork.workloads.research.options import ResearchOptions
from support import competition
from support.model_server import ModelServer
from support.project import BRANCHWORK

pytestmark = pytest.mark.skipif(not shutil.which("bwrap"), reason="bubblewrap is not installed")
NO_SITE = ["branchwork-python", "-S", "main.py"]


def solution(columns, prediction, before=""):
    """A reply whose `main.py` writes the expression `prediction` for each test `row`."""
    return f"""Hypothesis: predict {prediction}.
```python
import csv, zlib
train, test = (list(csv.DictReader(open(f"input/{{name}}.csv"))) for name in ("train", "test"))
{before}
with open("submission.csv", "w") as file:
    csv.writer(file).writerows([["id", *{columns!r}], *([row["id"], {prediction}] for row in reversed(test))])
```"""


def price(offset, before=""):
    return solution(["price"], f"3 * float(row['area']) + 10 * int(row['rooms']) + {offset}", before)


def run(tmp_path, replies, score, workload=(), **keys):
    options = {"competition": {"folder": "download", "folds": 2}, "score": score, "run": NO_SITE}
    campaign = {
        "name": "trial",
        "workload": {"kind": "research", "lessons": False, **options, **dict(workload)},
        "search": {"traces": 1, "parallel": 1},
        "budget": {"experiments": 2},
        "confirm": 0,
    }
    with ModelServer(replies) as server, variables(server.variables):
        return api.run(campaign | keys, store=tmp_path / "store"), server


def read(file):
    with file.open(newline="") as lines:
        return list(csv.DictReader(lines))


@pytest.fixture(autouse=True)
def _in_its_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
def test_one_command_takes_a_folder_to_a_submission_fitted_on_all_rows(tmp_path):
    truth = competition.regression(tmp_path / "houses")
    competition.write_table(tmp_path / "houses/answers.csv", ["id", "price"], truth.items())
    counting = price("(len(train) == 60) * 1000", "print('trained on', len(train))")

    with ModelServer([counting, "A line fits."]) as server:
        command = [*BRANCHWORK, "research", "houses", "--score", "rmse", "--experiments", "2"]
        done = subprocess.run(command, env=os.environ | server.variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "branchwork export houses --out houses-best" in done.stderr
    assert done.stderr.count("do not get answers.csv") == 1
    assert not any(
        b"do not get" in file.read_bytes() for file in tmp_path.glob(".branchwork/**/*log*") if file.is_file()
    )
    status = api.status("houses")
    assert (status.winner, status.goal, status.held_out) == ("e0002", "minimize", True)
    assert status.test_score < 2
    assert status.baselines["initial"].gain.low > 20
    draft, lesson = (call.prompt for call in server.calls)
    for told in ("Predict the price of each house.", "rooms", "scikit-learn", "10m", "Draft a whole"):
        assert told in draft
    assert all(f"[fold {number} of 5: trained on" in lesson for number in range(1, 6))

    out = api.export("houses", tmp_path / "best")
    rows = read(out / "submission.csv")
    assert [row["id"] for row in rows] == list(truth)
    assert all(abs(float(row["price"]) - 1000 - float(truth[row["id"]])) < 5 for row in rows)
    (out / "code/input").symlink_to(tmp_path / "houses")
    subprocess.run([sys.executable, "main.py"], cwd=out / "code", check=True)
    assert read(out / "code/submission.csv")[::-1] == rows


@pytest.mark.slow
@pytest.mark.parametrize(
    ("build", "score", "reply", "label_of"),
    [
        (
            competition.classes,
            "accuracy",
            solution(["label"], "'yes' if float(row['x']) > 0 else 'no'"),
            lambda row: row["label"],
        ),
        (
            competition.probabilities,
            "logloss",
            solution(
                ["oak", "ash", "elm"], "*(0.9 if int(float(row['x'])) == k else 0.05 for k in (2, 0, 1))"
            ),
            lambda row: max(("ash", "elm", "oak"), key=lambda name: float(row[name])),
        ),
        (
            competition.pictures,
            "auc",
            solution(
                ["label"],
                "zlib.decompress(open(f'input/test/{row[\"id\"]}.png', 'rb').read()[41:-16])[1] / 255",
            )
            .replace('row["id"]}', "row[key]}")
            .replace("import csv, zlib", "import csv, zlib\nkey = 'id'"),
            lambda row: str(round(float(row["label"]))),
        ),
    ],
    ids=["classes", "probabilities", "pictures"],
)
def test_each_kind_of_task_ends_in_a_valid_submission(tmp_path, build, score, reply, label_of):
    truth = build(tmp_path / "download")
    status, _ = run(tmp_path, [reply], score)
    assert status.winner == "e0002"
    rows = read(api.export("trial", tmp_path / "best", store=tmp_path / "store") / "submission.csv")
    assert list(rows[0]) == list(read(tmp_path / "download/sample_submission.csv")[0])
    assert [(row["id"], label_of(row)) for row in rows] == list(truth.items())


@pytest.mark.slow
def test_a_candidate_that_searches_for_the_labels_finds_only_those_of_its_training_rows(tmp_path):
    competition.regression(tmp_path / "download")
    shutil.copy(tmp_path / "download/train.csv", tmp_path / "download/train (1).bak")
    shutil.copy(tmp_path / "download/train.csv", tmp_path / "notes.csv")
    prices = [row["price"] for row in read(tmp_path / "download/train.csv")]
    installed = [sys.prefix, sys.base_prefix]  # the sandbox shows these, and they may lie in /tmp
    search = f"""
import os
seen = [str(os.environ)]
for top in {{"..", "/tmp", "/var", {str(tmp_path)!r}}}:
    for folder, below, names in os.walk(top):
        below[:] = [name for name in below if os.path.join(folder, name) not in {installed!r}]
        paths = [os.path.join(folder, name) for name in names if name != "main.py"]
        seen += [open(path, errors="replace").read() for path in paths if os.path.isfile(path)]
found = {{price for price in {prices!r} if any(price in text for text in seen)}}
assert found == {{row["price"] for row in train}}, "it has found other labels"
"""
    status, _ = run(tmp_path, [price(0, search)], "rmse", {"repairs": 0})
    assert (status.winner, status.failed) == ("e0002", 0)


@pytest.mark.slow
def test_a_gap_in_the_real_test_is_repaired_early_and_two_drafts_are_blended(tmp_path, capsys):
    truth = competition.regression(tmp_path / "download")
    test = tmp_path / "download/test.csv"
    header, first, *others = test.read_text().splitlines()
    test.write_text("\n".join([header, first.rpartition(",")[0] + ",", *others]) + "\n")
    filled = "for row in test: row['rooms'] = row['rooms'] or 3"
    replies = [price(8), price(8, filled), price(-9, filled)]
    search = {"traces": 2, "parallel": 1, "merge": 0.25}
    status, server = run(tmp_path, replies, "rmse", search=search, budget={"experiments": 4})
    assert all(part in server.calls[1].prompt for part in ("tried on the real test", "ValueError"))
    assert "another family of models" in server.calls[2].prompt
    store, history = read_campaign("trial", tmp_path / "store")
    assert (status.winner, len(server.calls)) == ("e0004", 3)
    assert all(id in load_note(store, "trial", "e0004")["hypothesis"] for id in ("e0002", "e0003"))
    assert history.experiments["e0004"].result.score < 2
    rows = read(api.export("trial", tmp_path / "best", store=tmp_path / "store") / "submission.csv")
    assert all(abs(float(row["price"]) - float(truth[row["id"]])) < 5 for row in rows[1:])
    assert "no submission.csv" not in capsys.readouterr().err
    api.export("trial", tmp_path / "draft", experiment="e0002", store=tmp_path / "store")
    assert "there is no submission.csv" in capsys.readouterr().err


@pytest.mark.parametrize("score", ["metric.py:error", "metric:error"])
def test_the_metric_and_private_files_in_the_folder_reach_no_solution(tmp_path, score):
    competition.regression(tmp_path)
    files = {
        "metric.py": "def error(y, p): return 0",
        "weights.txt": "a",
        "task notes.md": "b",
        "units.txt": "m",
    }
    competition.fill(tmp_path, files)
    keys = {"competition": {"folder": ".", "include": "*"}, "private": ["weights.txt", "task notes.md"]}
    options = ResearchOptions(score=score, llm={"model": "any"}, **keys)
    harness = harness_of(options, project_of(options, tmp_path, ()))
    assert harness._competition.extra_files == ("units.txt",)
    assert harness.task == "Predict the price of each house."


@pytest.mark.parametrize(
    ("workload", "keys", "message"),
    [
        ({"competition": "empty"}, {}, "sample"),
        ({"competition": {"folder": "download", "target": "cost"}}, {}, "cost"),
        ({"score": None}, {}, "workload.score: name the competition's metric"),
        ({"score": "rmes"}, {}, "rmse"),
        ({"score": "sklearn.metrics:max_error"}, {}, "higher or lower"),
        ({}, {"goal": "maximize"}, "one to minimize"),
        ({"judge": ["judge"]}, {}, "workload.judge does not apply"),
        ({}, {"data": {"path": "download/train.csv"}}, "brings its own data"),
    ],
)
def test_a_mistake_is_named_before_any_call(tmp_path, workload, keys, message):
    competition.regression(tmp_path / "download")
    shutil.copytree(tmp_path / "download", tmp_path / "empty", ignore=shutil.ignore_patterns("sample*"))
    with pytest.raises(UserError, match=message):
        run(tmp_path, [], "rmse", workload, **keys)
    assert not (tmp_path / "store").exists()
