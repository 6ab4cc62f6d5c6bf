"""The asynchronous agent on a real Prefect server, from record's own event to the ledger."""

from pathlib import Path
from uuid import uuid4

import pytest
from prefect import flow, get_client
from prefect.client.schemas.filters import DeploymentFilter
from prefect.events import DeploymentEventTrigger, emit_event
from prefect.flow_engine import run_flow

from branchwork.agents import load_runs
from branchwork.config.loading import parse_yaml
from branchwork.flows.agent import agent
from branchwork.store import open_store
from branchwork.store.results import StageResult, save_result
from branchwork.tasks.record import record, reset_record_limit
from support.simulation import Simulation
from support.waiting import wait_for


def shipped_trigger():
    project = parse_yaml((Path(__file__).parents[2] / "prefect.yaml").read_bytes(), "prefect.yaml")
    [[trigger]] = [entry["triggers"] for entry in project["deployments"] if entry["name"] == "agent"]
    return DeploymentEventTrigger(**trigger)


@pytest.fixture
def triggered(prefect_api):
    """Deploys the flow, and gives a function that lists the runs that its trigger has started."""
    deployment = agent.to_deployment(uuid4().hex, triggers=[shipped_trigger()]).apply()
    with get_client(sync_client=True) as client:
        yield lambda: client.read_flow_runs(deployment_filter=DeploymentFilter(id={"any_": [deployment]}))
        client.delete_resource_owned_automations(f"prefect.deployment.{deployment}")
        client.delete_deployment(deployment)


def work(flow_run):
    """What a worker does with a scheduled run."""
    run_flow(agent, flow_run, flow_run.parameters)


def record_with_event(campaign):
    id, result = campaign.propose().id, StageResult(scores=[0.5])
    save_result(campaign.store, campaign.request(id, "val").place, result)
    reset_record_limit(campaign.setup)
    flow(lambda: record(campaign.setup, lambda: [campaign.driver.record(id, result).id]), name="record")()


@pytest.mark.slow
def test_a_record_starts_the_flow_and_its_proposal_runs_once_whatever_becomes_of_events(
    triggered, tmp_path, monkeypatch
):
    def emit_twice(*args, **kwargs):
        for _ in range(2):
            emit_event(*args, **kwargs)

    store = open_store(tmp_path)
    with Simulation(store, name="plain") as plain:
        record_with_event(plain)
    with Simulation(store, async_agent="sobol") as campaign:
        campaign.finish(campaign.propose().id, [0.1])  # its event is dropped
        monkeypatch.setattr("branchwork.tasks.record.emit_event", emit_twice)
        record_with_event(campaign)
        first, second = wait_for(lambda: len(runs := triggered()) >= 2 and runs)
        work(first)
        answer = campaign.propose()
        work(second)  # late: the campaign has taken the proposal
        campaign.search()

    proposals = campaign.history.proposals.values()
    assert [p for p in proposals if p.source != "random"] == [answer]
    assert (answer.source, answer.id in campaign.history.experiments) == ("async:sobol", True)
    [run] = [run for run in load_runs(store, "trial") if run.start.agent == "async:sobol"]
    assert [observation.context.id for observation in run.behind(0)[0]] == ["e0001", "e0002"]
    assert [(run.parameters["name"], run.state.is_completed()) for run in triggered()] == [
        ("trial", True)
    ] * 2
