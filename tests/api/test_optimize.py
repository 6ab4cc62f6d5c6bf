import asyncio
import functools
import os
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

from branchwork import api
from branchwork.errors import CampaignFailed, StopRun, UserError
from branchwork.store import open_store
from branchwork.store.progress import experiment_curves

SPACE = {"x": {"low": -1, "high": 1}}
SHARING = {"train": {"cpus": 0.5}}


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_closure_is_optimized_in_parallel_inside_an_event_loop(tmp_path):
    centre, secret = np.array([0.3]), "never in the store"
    (meet := tmp_path / "meet").mkdir()

    def objective(params, trial):
        (meet / str(os.getppid())).touch()
        while len(list(meet.iterdir())) < 2 and secret:
            time.sleep(0.01)
        trial.report(1, loss=np.float32(2))
        print("called for", trial.experiment, end="")
        return {"score": ((params["x"] - centre) ** 2).sum(), "metrics": {"size": np.int64(3)}}

    async def cell():
        return api.optimize(
            objective, SPACE, goal="minimize", experiments=8, search={"parallel": 2}, resources=SHARING
        )

    status, store = asyncio.run(cell()), open_store(".branchwork")
    assert (
        status.best_score
        == (status.params["x"] - 0.3) ** 2
        == min(api.ledger(status.name)["score"].to_pylist())
    )
    assert (status.recorded, status.failed, status.test_score, len(list(meet.iterdir()))) == (8, 0, None, 2)
    assert experiment_curves(store, status.name, "e0008") == {"loss": {1: 2}}
    assert store.get(f"campaigns/{status.name}/experiments/e0008/train/log.txt") == b"called for e0008"
    assert not any(secret.encode() in store.get(key) for key in store.keys(""))


def test_each_call_without_a_name_is_new_and_a_default_argument_gets_no_trial():
    first, second = (api.optimize(lambda params, k=k: [k, k], SPACE, experiments=1) for k in (1, 2))
    assert (first.best_score, second.best_score) == (1, 2)


def test_a_call_that_raises_hangs_or_exits_fails_alone():
    def objective(params):
        {"raise": lambda: 1 / 0, "hang": lambda: time.sleep(600), "exit": lambda: os._exit(0)}.get(
            params["do"], int
        )()
        return float("nan") if params["do"] == "nan" else 1

    ways = ["work", "raise", "hang", "exit", "nan", "work too"]
    keys = {"agent": "sequential", "search": {"parallel": 1}, "resources": {"train": {"timeout": "6s"}}}
    status = api.optimize(objective, {"do": {"choices": ways}}, experiments=6, **keys)
    errors = [error or "" for error in api.ledger(status.name)["error"].to_pylist()]
    causes = ["", "ZeroDivisionError", "timed out", "exited without returning", "finite number", ""]
    assert [
        cause in error and bool(cause) == bool(error) for cause, error in zip(causes, errors, strict=True)
    ] == [True] * 6


def test_a_killed_call_resumes_by_its_name(tmp_path):
    program = """
import os, pathlib, psutil
from branchwork import api

def objective(params, trial):
    with open("calls", "a") as calls:
        print(trial.experiment, file=calls)
    if trial.experiment == "e0003" and not os.path.exists("killed"):
        pathlib.Path("killed").touch()
        psutil.Process().parent().parent().kill()
    return params["x"]

api.optimize(objective, {"x": {"low": 0, "high": 1}}, experiments=4, name="mine", search={"parallel": 1})
"""
    assert [subprocess.run([sys.executable, "-c", program]).returncode for _ in range(2)] == [-9, 0]
    assert (tmp_path / "calls").read_text().split() == [
        "e0001",
        "e0002",
        "e0003",
        "e0003",
        "e0004",
        "e0004-run2",
    ]
    assert api.status("mine").code_changes == ()


@pytest.mark.parametrize(
    ("objective", "keys", "error", "cause"),
    [
        (3, {}, UserError, "ordinary function"),
        (lambda params, lock=threading.Lock(): 1, {}, UserError, "cannot be sent there"),  # noqa: B008
        (abs, {"goall": "minimize"}, UserError, "did you mean 'goal'"),
        (abs, {"steps": 0}, UserError, "budget.steps: should be greater than 0"),
        (abs, {"experiments": None}, UserError, "give experiments"),
        (lambda params: (0.9, 12), {"experiments": 5}, StopRun, r"\(0.9, 12\) is a tuple.*metrics"),
        (lambda params: None, {}, CampaignFailed, "must be a number"),
    ],
)
def test_a_mistake_is_named(objective, keys, error, cause):
    with pytest.raises(error, match=cause):
        api.optimize(objective, SPACE, **{"experiments": 1} | keys)


def test_without_a_warm_start_each_call_is_a_new_python(monkeypatch):
    def is_new_python(params):
        return float("branchwork.workloads.function_host" in sys.orig_argv)

    monkeypatch.setenv("BRANCHWORK_WARM_START", "false")
    assert api.optimize(is_new_python, SPACE, experiments=1, goal="maximize", confirm=0).best_score == 1


def test_an_unseeded_generator_draws_anew_in_each_call_and_is_no_change(tmp_path):
    def tune():
        rng = np.random.default_rng()

        @functools.cache
        def factorial(n):
            return n * factorial(n - 1) if n else 1

        space = {"x": {"low": 0, "high": 1}}
        return api.optimize(
            lambda _: factorial(3) + rng.random(), space, experiments=3, name="c", store=tmp_path
        )

    status = tune()
    scores = api.ledger("c", store=tmp_path)["score"].to_pylist()
    assert (len(set(scores)), {int(score) for score in scores}, tune()) == (3, {6}, status)


def test_a_library_that_asks_for_every_core_gets_those_of_the_call():
    joblib = pytest.importorskip("joblib", reason="joblib comes with the extra `gp`")
    status = api.optimize(lambda params: joblib.effective_n_jobs(-1), SPACE, experiments=1)
    assert status.best_score == 1


def test_a_module_that_loads_its_parts_lazily_is_imported_by_the_call():
    from optuna import integration

    assert api.optimize(lambda params: len(integration.__name__), SPACE, experiments=1).best_score == 18
