"""Metrics and learning curves in the ledger's JSON, the console and the export."""

import json

import pytest
from pyarrow import parquet
from typer.testing import CliRunner

from branchwork import api
from branchwork.cli.app import app
from branchwork.store.layout import CampaignKeys
from branchwork.store.results import StageResult, save_result
from support.simulation import Simulation
from support.watched import report_curves


@pytest.fixture
def branchwork(folder_store):
    def run(*arguments):
        done = CliRunner().invoke(app, [*arguments, "--store", folder_store.url], catch_exceptions=False)
        assert done.exit_code == 0
        return [json.loads(line) if "--json" in arguments else line for line in done.stdout.splitlines()]

    return run


@pytest.fixture
def running(folder_store):
    with Simulation(folder_store, objectives={"size": "minimize"}) as simulation:
        report_curves(folder_store, simulation.propose().id, {"loss": {1: 2.0, 2: None}})
        simulation.finish("e0001", StageResult(scores=[0.5], metrics={"size": 3}))
        report_curves(folder_store, simulation.propose().id, {"loss": {1: 4.0, 2: 1.0, 3: 2.0}})
        yield


@pytest.mark.usefixtures("running")
def test_the_ledger_has_metrics_and_curves_and_on_request_what_still_runs(branchwork):
    (done,) = branchwork("ledger", "trial", "--json")
    assert (done["metrics"], done["curves"]) == ({"size": 3}, {"loss": [[1, 2], [2, None]]})
    first, second = branchwork("ledger", "trial", "--json", "--running")
    assert (first, second.keys()) == (done, done.keys())
    assert (second["status"], second["score"], second["metrics"]) == ("running", None, {"loss": 2})
    assert [line.split()[-1] for line in branchwork("ledger", "trial", "--running")[2:]] == [
        "size=3",
        "loss=2",
    ]
    assert branchwork("status", "trial", "--json")[0]["pareto"] == ["e0001"]


@pytest.mark.usefixtures("running")
def test_curves_shows_those_in_flight_or_the_one_that_is_named(branchwork, folder_store):
    assert branchwork("curves", "trial")[-1].split() == ["e0002", "loss", "3", "2", "1", "4", "█▁▃"]
    points = branchwork("curves", "trial", "e0001", "--json")
    assert points[1] == {"id": "e0001", "metric": "loss", "step": 2, "value": None}
    assert api.curves("trial", "e0001", store=folder_store.url).to_pylist() == points
    assert api.curves("trial", store=folder_store.url).num_rows == 5


@pytest.mark.parametrize(
    ("inherit", "expected"),
    [
        (True, {"e0001": [], "e0002": [], "e0003": ["e0001"], "e0005": ["e0003", "e0002"]}),
        (False, {"e0005": []}),
    ],
)
def test_export_writes_the_winner_s_whole_ancestry_and_the_curves(
    branchwork, folder_store, tmp_path, inherit, expected
):
    scores = iter(StageResult(scores=[score], metrics={"size": score}) for score in (1, 2, 3, 0, 9))
    search = {"traces": 2, "merge": 0.2, "inherit": inherit, "scheduler": "round-robin"}
    with Simulation(folder_store, search=search, budget={"experiments": 5}) as simulation:
        history = simulation.search(lambda _: next(scores), parallel=1).conclude().history
    save_result(folder_store, CampaignKeys("trial").stage("e0005", "train"), StageResult())
    report_curves(folder_store, "e0002", {"loss": {0.5: 7.0}})
    branchwork("export", "trial", "--out", str(out := tmp_path / "out"))
    schedule = json.loads((out / "schedule.json").read_text())
    assert [(step["id"], step["parents"]) for step in schedule] == list(expected.items())
    assert [(step["params"], step["seed"]) for step in schedule] == [
        (history.proposals[id].params, history.proposals[id].seed) for id in expected
    ]
    assert parquet.read_table(out / "ledger.parquet")["metrics.size"].to_pylist() == [1, 2, 3, 0, 9]
    assert (out / "curves.csv").read_text("utf-8-sig").split() == [
        "id,metric,step,value",
        "e0002,loss,0.5,7.0",
    ]
