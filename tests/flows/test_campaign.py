"""Whole campaigns on a real Prefect server and a real Ray."""

import json
from itertools import product

import pytest
from prefect import get_client
from prefect.client.schemas.filters import FlowRunFilter

from branchwork import api
from branchwork.data import split_dataset
from branchwork.errors import CampaignFailed
from support.project import Project, decisions

pytestmark = pytest.mark.usefixtures("ray_cluster", "prefect_api")


def test_a_script_becomes_a_campaign_whose_test_items_stay_sealed(tmp_path, store):
    project, lines = Project(tmp_path), []
    status = api.run(project.file, store=store.url, progress=lines.append)

    rows = api.ledger("trial", store=store.url).to_pylist()
    assert (status.state, status.recorded, status.test_looks) == ("finished", 6, 1)
    assert status.winner == max(rows, key=lambda row: row["score"])["id"]
    assert sorted(len(row["parents"]) for row in rows)[-2:] == [2, 2]
    assert status.baselines["nothing"].gain.low > 0
    assert b"trial" in store.get("campaigns/trial/report.html")
    assert f"{status.winner} tested" in lines[-2]
    assert lines[-1] == status.advice

    *before, last = calls = project.calls()
    sealed = list(split_dataset(tmp_path / "items.jsonl", ratio="2:1:2").test)
    assert not [item for call in before for item in call["given"] if item in sealed]
    assert (last["experiment"], last["split"], last["given"]) == (status.winner, "test", sealed)
    seeds = [call["seed"] for call in before if call["split"] == "val"]
    assert seeds == [seeds[0]] * 6 + [seeds[-1]] * 3
    assert len({seeds[0], seeds[-1], last["seed"]}) == 3

    assert api.run(project.file, store=store.url) == status
    assert project.calls() == calls

    out = api.export("trial", tmp_path / "out", store=store.url)
    assert json.loads((out / "params.json").read_text()) == status.params
    weight = float((out / "checkpoint/weight").read_text())
    assert status.baselines["nothing"].gain.mean == pytest.approx(weight)


def test_the_run_is_a_prefect_flow_whose_record_holds_a_limit_of_one(tmp_path):
    api.run(Project(tmp_path, name="limited").file, store=tmp_path / "store", experiments=1)
    with get_client(sync_client=True) as client:
        (run,) = client.read_flow_runs(flow_run_filter=FlowRunFilter(name={"any_": ["limited"]}))
        limits = [limit for limit in client.read_global_concurrency_limits(200) if "-limited-" in limit.name]
    assert run.state.is_completed()
    assert [(limit.limit, limit.active_slots) for limit in limits] == [(1, 0)]


@pytest.mark.slow
def test_the_ledger_is_the_same_on_every_executor_with_and_without_prefect(tmp_path, monkeypatch):
    """tests/stack has the same for `docker`."""
    project, ledgers = Project(tmp_path, search={"traces": 2, "parallel": 1, "merge": 0.25}), []
    for prefect, executor in product([True, False], ["local", "ray"]):
        monkeypatch.setattr("branchwork.runtime.orchestrator.names_a_server", lambda: False)
        store = tmp_path / f".{executor}-{prefect}"
        api.run(project.file, store=store, experiments=4, executor=executor, prefect=prefect)
        ledgers.append(decisions(store, "trial"))
    assert ledgers[1:] == ledgers[:-1]


@pytest.mark.slow
def test_without_inheritance_each_trains_from_scratch_and_a_larger_budget_goes_on(tmp_path):
    project = Project(tmp_path, search={"traces": 1, "parallel": 1, "inherit": False})
    for total in (2, 3):
        assert api.run(project.file, store=tmp_path / "store", experiments=total).recorded == total
    assert [call["parents"] for call in project.calls("train")] == [[]] * 4  # one confirms the winner


@pytest.mark.slow
def test_a_failing_script_stops_after_five_and_starts_over_once_mended(tmp_path):
    project, store = Project(tmp_path, search={"parallel": 1}), tmp_path / "store"
    (tmp_path / "witness.py").write_text("import numpyy")
    with pytest.raises(CampaignFailed, match=r"(?s)all 5 experiments failed.*No module named 'numpyy'"):
        api.run(project.file, store=store)
    assert api.status("trial", store=store).state == "failed"

    mended = api.run(Project(tmp_path).file, store=store, experiments=1)
    assert (mended.state, mended.accepted, mended.failed) == ("finished", 1, 0)


@pytest.mark.parametrize("executor", ["local", "ray"])
@pytest.mark.slow
def test_a_lost_worker_uses_no_budget_until_its_third_loss(tmp_path, executor):
    project = Project(tmp_path, search={"parallel": 1})
    (tmp_path / "lose").write_text("4")
    api.run(project.file, store=tmp_path / "store", experiments=2, executor=executor)
    first, second = api.ledger("trial", store=tmp_path / "store").to_pylist()
    assert "train lost its worker 3 times" in first["error"]
    assert second["status"] == "accepted"
    assert [call["experiment"] for call in project.calls("train")] == ["e0001"] * 3 + ["e0002"] * 2
