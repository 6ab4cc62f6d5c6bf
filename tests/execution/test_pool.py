"""The pool executor on a real Prefect server, with the test in the worker's place."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from uuid import uuid4

import pytest
from prefect import get_client
from prefect.client.schemas.actions import WorkPoolCreate
from prefect.client.schemas.filters import FlowRunFilter
from prefect.runtime import flow_run
from prefect.settings import temporary_settings
from prefect.states import Crashed, Failed, Pending, Running

from branchwork.errors import BranchworkError, UserError
from branchwork.execution.pool.heartbeat import beating
from branchwork.execution.pool.workers import STEP_FLOW, PoolWorkers
from branchwork.execution.protocol import Cancelled, WorkerLost
from branchwork.execution.request import StageRequest
from branchwork.store import open_store
from branchwork.store.results import StageResult, save_result
from support.relay import Relay
from support.waiting import wait_for

pytestmark = pytest.mark.slow


class Pool:
    def __init__(self, client, folder):
        self.client, self.name, self.store = client, uuid4().hex, open_store(folder)
        client.create_work_pool(WorkPoolCreate(name=self.name, type="process", concurrency_limit=3))
        flow = client.create_flow_from_name(STEP_FLOW)
        self.deployment = client.create_deployment(flow, self.name, work_pool_name=self.name)
        self.request = StageRequest(
            store=self.store.url,
            campaign="trial",
            experiment="e0001",
            stage="train",
            workload={"kind": "metabbo"},
            params={},
            seed=1,
            root_seed=2,
            splits=None,
            resources={},
        )

    def open(self):
        return PoolWorkers(self.name, self.store, "trial")

    def runs(self):
        ours = FlowRunFilter(deployment_id={"any_": [self.deployment]})
        return self.client.read_flow_runs(flow_run_filter=ours)


@pytest.fixture
def pool(prefect_api, tmp_path):
    with get_client(sync_client=True) as client:
        yield Pool(client, tmp_path)


@pytest.fixture
def waiting(pool):
    """An executor, the future of its step, and that step's run, which no worker has taken."""
    executor = pool.open()
    with ThreadPoolExecutor(1) as thread:
        future = thread.submit(copy_context().run, executor.run, pool.request)
        try:
            yield executor, future, wait_for(pool.runs)[0]
        finally:
            executor.cancel()


def test_a_pool_with_no_deployment_is_refused(pool):
    with pytest.raises(UserError, match=r"the work pool absent has no deployment .*`branchwork init`"):
        PoolWorkers("absent", pool.store, "trial")


def test_its_limit_is_its_capacity_and_having_no_worker_warns(pool, caplog):
    assert pool.open().capacity(pool.request.resources) == 3
    assert "has no worker" in caplog.text


@pytest.mark.parametrize(("state", "error"), [(Crashed, WorkerLost), (Failed, BranchworkError)])
def test_a_crash_is_worth_another_attempt_and_a_refusal_is_not(pool, waiting, state, error):
    _, future, run = waiting

    pool.client.set_flow_run_state(run.id, state(message="the cause"), force=True)

    assert type(future.exception()) is error
    assert str(future.exception()).endswith(f"on the pool {pool.name}: the cause")


def test_a_stored_result_counts_however_the_run_ended(pool, waiting):
    _, future, run = waiting

    save_result(pool.store, pool.request.place, StageResult(seconds=7))
    pool.client.set_flow_run_state(run.id, Crashed(), force=True)

    assert future.result().seconds == 7


def test_cancel_reaches_the_run(pool, waiting):
    executor, future, _ = waiting

    executor.cancel()

    assert isinstance(future.exception(), Cancelled)
    assert pool.runs()[0].state.is_cancelled()


def test_the_next_driver_cancels_what_the_last_one_left(pool, waiting):
    PoolWorkers(pool.name, pool.store, "another")
    assert pool.runs()[0].state.is_scheduled()

    pool.open()

    assert pool.runs()[0].state.is_cancelled()


def test_a_run_whose_heartbeat_ends_is_crashed_and_worth_another_attempt(pool, waiting, monkeypatch):
    _, future, run = waiting
    monkeypatch.setattr("branchwork.execution.pool.heartbeat.BEAT_SECONDS", 0.05)
    monkeypatch.setattr("branchwork.execution.pool.workers.SILENCE_SECONDS", 1.5)

    with beating(pool.store, pool.request.place.heartbeat):
        pool.client.set_flow_run_state(run.id, Running(), force=True)
        time.sleep(5)
        assert not future.done()

    assert isinstance(future.exception(), WorkerLost)
    assert "its host gave no sign of life" in str(future.exception())
    assert pool.runs()[0].state.is_crashed()


def test_a_pending_run_is_waited_for_only_while_its_worker_is_online(pool, waiting, monkeypatch):
    _, future, run = waiting
    monkeypatch.setattr("branchwork.execution.pool.heartbeat.BEAT_SECONDS", 0.2)
    monkeypatch.setattr("branchwork.execution.pool.workers.SILENCE_SECONDS", 0)
    pool.client.send_worker_heartbeat(pool.name, "pulling")
    pool.client.update_flow_run_labels(run.id, {"prefect.worker.name": "pulling"})

    pool.client.set_flow_run_state(run.id, Pending(), force=True)
    time.sleep(4)
    assert not future.done()
    pool.client.update_flow_run_labels(run.id, {"prefect.worker.name": "gone"})

    assert isinstance(future.exception(), WorkerLost)


def test_a_deleted_run_is_worth_another_attempt(pool, waiting):
    _, future, run = waiting

    pool.client.delete_flow_run(run.id)

    assert isinstance(future.exception(), WorkerLost)


def test_errors_and_a_restart_of_the_server_are_waited_out(pool, prefect_api, caplog):
    with Relay(prefect_api) as relay, ThreadPoolExecutor(1) as thread:
        with temporary_settings({"api.url": relay.url, "client.max_retries": 0}):
            context = copy_context()
        executor = context.run(pool.open)
        relay.errors = {"create_flow_run": 1, "GET /api/flow_runs/": 2}
        future = thread.submit(context.run, executor.run, pool.request)
        try:
            wait_for(lambda: not any(relay.errors.values()) or future.done())
            relay.stop()
            time.sleep(3)
            relay.start()
            (run,) = pool.runs()
            save_result(pool.store, pool.request.place, StageResult(seconds=7))
            pool.client.set_flow_run_state(run.id, Crashed(), force=True)
            assert future.result().seconds == 7
        finally:
            executor.cancel()
    assert "Prefect's server has failed (Server error '500" in caplog.text


def test_a_step_gets_the_env_of_its_campaigns_job_variables(pool, monkeypatch):
    given = {"image": "for-flows", "env.A": "1", "env": {"B": "2", "BRANCHWORK_DOCKER_GPUS": "8"}}
    monkeypatch.setitem(flow_run.FIELDS, "job_variables", lambda: given)

    pool.open()._submit(pool.request)

    assert pool.runs()[0].job_variables == {"env": {"A": "1", "B": "2"}}
