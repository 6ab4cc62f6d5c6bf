"""`export --mlflow`, against a real MLflow server."""

import math
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from branchwork import api
from branchwork.errors import BranchworkError
from branchwork.store.results import StageResult
from support import edited_original as edited
from support.project import BRANCHWORK
from support.simulation import Simulation
from support.watched import report_curves

pytestmark = pytest.mark.slow
os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", MLFLOW_MODEL_CATALOG_URI="")  # so that nothing calls out


@pytest.fixture(scope="module")
def uri(tmp_path_factory):
    """MLflow's tracking server, without the gateway and the jobs that `mlflow server` puts around it."""
    folder = tmp_path_factory.mktemp("mlflow")
    places = {
        "_MLFLOW_SERVER_FILE_STORE": f"sqlite:///{folder}/mlflow.db",
        "_MLFLOW_SERVER_ARTIFACT_ROOT": str(folder),
    }
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url, descriptor = f"http://127.0.0.1:{listener.getsockname()[1]}", listener.fileno()
        command = [
            sys.executable,
            "-m",
            "uvicorn",
            f"--fd={descriptor}",
            "--interface=wsgi",
            "mlflow.server:app",
        ]
        server = subprocess.Popen(command, env=os.environ | places, cwd=folder, pass_fds=[descriptor])
    with server:
        try:
            httpx.get(f"{url}/health", timeout=300, trust_env=False).raise_for_status()
            yield url
        finally:
            server.terminate()


@pytest.fixture(scope="module")
def client(uri):
    from mlflow import MlflowClient

    return MlflowClient(uri)


def runs_of(client, name):
    runs = client.search_runs([client.get_experiment_by_name(name).experiment_id])
    return sorted(runs, key=lambda run: run.info.run_name)


def run(store, name, *outcomes, **fields):
    with Simulation(store, name=name, budget={"experiments": len(outcomes)}, **fields) as simulation:
        simulation.search(lambda each: outcomes[int(each.id[1:]) - 1], parallel=1).conclude()


def test_params_metrics_and_curves_arrive_under_names_that_mlflow_accepts(folder_store, uri, client):
    metrics = {"acc@1": 0.5, "acc_1": 0.6, "score": 7, "loss": 0.25, "../x": 1}
    space = {"size (mb)": {"choices": [[64, 64]]}, "prompt": {"choices": ["x" * 7000]}}
    run(folder_store, "named", StageResult(scores=[0.9], metrics=metrics), "broken", space=space)
    curves = {"loss": {n: None if n == 2 else 1 / n for n in range(1, 1201)}, "half": {0.5: 3, 1.0: 4}}
    report_curves(folder_store, "e0001", curves, "named")
    assert api.export_mlflow("named", uri, store=folder_store.url) == (2, 0)

    good, bad = runs_of(client, "named")
    assert good.data.params == {"size _mb_": "[64, 64]", "prompt": "x" * 6000}
    assert good.data.metrics == {
        "score": 0.9,
        "test_score": 0.6,
        "score_2": 7,
        "acc_1": 0.6,
        "acc_1_2": 0.5,
        "_/x": 1,
        "loss": 0.25,
        "half": 4,
    }
    loss = sorted(client.get_metric_history(good.info.run_id, "loss"), key=lambda point: point.step)
    assert (len(loss), loss[3].value, math.isnan(loss[1].value)) == (1201, 0.25, True)
    assert (good.info.status, bad.info.status, bad.data.tags["branchwork.error"]) == (
        "FINISHED",
        "FAILED",
        "broken",
    )


def test_each_experiment_is_written_once_however_often_it_is_exported(folder_store, uri, client, monkeypatch):
    def export():
        return api.export_mlflow("trial", uri, store=folder_store.url)

    def cut_off(*_, **__):
        raise KeyboardInterrupt

    run(folder_store, "trial", [1], [2])
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(type(client), "set_terminated", cut_off)
        export()
    assert [export(), export()] == [(2, 0), (0, 2)]
    run(folder_store, "trial", None, None, [3])
    assert export() == (1, 2)
    runs = runs_of(client, "trial")
    assert [(run.info.run_name, run.data.tags.get("branchwork.winner")) for run in runs] == [
        ("e0001", None),
        ("e0002", None),
        ("e0003", "true"),
    ]
    api.delete("trial", store=folder_store.url)
    run(folder_store, "trial", [5])
    assert export() == (1, 0)


def test_the_command_writes_to_a_database_with_no_server(folder_store, tmp_path):
    run(folder_store, "trial", [1], [2])
    database = f"sqlite:///{tmp_path}/mlflow.db"
    command = [*BRANCHWORK, "export", "trial", "--store", folder_store.url, "--mlflow", database]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "MLflow has 2 runs of trial, 2 of them new.\n", done.stderr


def test_a_refusal_is_a_message_without_the_password(folder_store, uri):
    run(folder_store, "trial", [1])
    with pytest.raises(BranchworkError, match="the export to MLflow failed") as failure:
        api.export_mlflow("trial", f"{uri.replace('//', '//me:secret@')}/nowhere", store=folder_store.url)
    assert "secret" not in str(failure.value)


def test_two_exports_at_once_write_each_run_once(folder_store, uri, client):
    run(folder_store, "twice", [1], [2])
    with ThreadPoolExecutor() as threads:
        both = [threads.submit(api.export_mlflow, "twice", uri, store=folder_store.url) for _ in range(2)]
    assert sorted(each.result() for each in both) == [(0, 2), (2, 0)]
    assert len(runs_of(client, "twice")) == 2


def test_a_later_verdict_and_the_winner_s_caveats_arrive(folder_store, uri, client):
    def tags_after(time):
        keys = {"name": "judged", "budget": {"experiments": 2, "time": time}, "seconds": 10}
        edited.run(folder_store, edited.in_doubt, edited.SELF_SCORED, **keys)
        api.export_mlflow("judged", uri, store=folder_store.url)
        return [run.data.tags for run in runs_of(client, "judged")]

    original, edit = tags_after("35s")
    assert edit["branchwork.status"] == "pending"
    assert "no edit was shown to be better" in original["branchwork.caveats"]
    original, edit = tags_after("300s")
    assert (edit["branchwork.status"], "branchwork.caveats" in original) == ("accepted", False)
    assert "the code scores itself" in edit["branchwork.caveats"]
