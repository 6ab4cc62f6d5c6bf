"""Steps on real workers of a process pool. Each worker stands for a host, and the GPUs are only names."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from contextvars import copy_context
from pathlib import Path
from uuid import uuid4

import psutil
import pytest
from prefect import get_client
from prefect.client.schemas.filters import FlowRunFilter

from branchwork.config.settings import Settings
from branchwork.deploy.pools import make_pool
from branchwork.deploy.templates import process_template
from branchwork.execution.bundle import save_bundle
from branchwork.execution.conformance import check_executor
from branchwork.execution.pool import PoolExecutor
from branchwork.execution.pool.workers import STEP_FLOW, PoolWorkers
from branchwork.execution.protocol import ExecutorContext, WorkerLost
from branchwork.execution.remote import save_request
from branchwork.execution.request import StageRequest
from support.waiting import wait_for

pytestmark = pytest.mark.slow

STEP = """
saved=${2%/*}/resume/device
if [ -e $saved ]; then echo resumed from $(cat $saved); exit; fi
echo $CUDA_VISIBLE_DEVICES > $saved; sleep 900
"""


class Pool:
    def __init__(self, client, store, folder, running):
        self.client, self.store, self.folder, self._running = client, store, folder, running
        self.name = uuid4().hex
        make_pool(client, self.name, "process", process_template(Settings()))
        flow, entrypoint = client.create_flow_from_name(STEP_FLOW), "branchwork.flows.step.step"
        self.deployment = client.create_deployment(
            flow, self.name, work_pool_name=self.name, entrypoint=entrypoint, pull_steps=[], path="."
        )
        (folder / "code").mkdir()
        (folder / "code/step.sh").write_text(STEP)
        self._threads = running.enter_context(ThreadPoolExecutor(2))
        self._executor = PoolWorkers(self.name, store, "trial")
        running.callback(self._executor.cancel)

    def start_worker(self, name):
        command = [Path(sys.executable).with_name("prefect"), "worker", "start", "--pool", self.name]
        own = {"CUDA_VISIBLE_DEVICES": "4,5", "PREFECT_WORKER_QUERY_SECONDS": "1", "TMPDIR": str(self.folder)}
        worker = subprocess.Popen(
            [*command, "--name", name, "--limit=1"], cwd=self.folder / "code", env=os.environ | own
        )
        self._running.callback(worker.wait)
        self._running.callback(signal_all, host := psutil.Process(worker.pid), signal.SIGKILL)
        return host

    def request(self, experiment):
        request = StageRequest(
            store=self.store.url,
            campaign="trial",
            experiment=experiment,
            stage="train",
            workload={"kind": "command"},
            command=["sh", "step.sh"],
            params={},
            seed=1,
            root_seed=2,
            splits=None,
            resources={"gpus": 1},
            bundle=save_bundle(self.store, self.folder / "code", leave_out=[], limit="1MB"),
        )
        save_request(self.store, request)
        return request

    def submit(self, request):
        return self._threads.submit(copy_context().run, self._executor.run, request)

    def runs(self):
        ours = FlowRunFilter(deployment_id={"any_": [self.deployment]})
        return sorted(self.client.read_flow_runs(flow_run_filter=ours), key=lambda run: run.name)


def signal_all(process, number):
    with suppress(psutil.NoSuchProcess):
        for each in [process, *process.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                each.send_signal(number)


@pytest.fixture
def pool(prefect_api, folder_store, tmp_path):
    with get_client(sync_client=True) as client, ExitStack() as running:
        yield Pool(client, folder_store, tmp_path, running)


def test_workers_share_steps_and_devices_and_a_step_outlives_a_shutdown_and_a_dead_host(pool, monkeypatch):
    requests = [pool.request(experiment) for experiment in ("e0001", "e0002")]
    first, second = futures = [pool.submit(request) for request in requests]
    hosts = {name: pool.start_worker(name) for name in "ab"}

    def devices():
        return [pool.store.get(f"{request.place.resume}/device") for request in requests]

    wait_for(lambda: all(devices()) or any(future.done() for future in futures), 600)
    assert not any(future.done() for future in futures), [run.state for run in pool.runs()]
    assert sorted(held := devices()) == [b"4\n", b"5\n"]
    takers = [run.labels["prefect.worker.name"] for run in pool.runs()]
    assert sorted(takers) == ["a", "b"]

    signal_all(hosts[takers[0]], signal.SIGTERM)
    assert isinstance(first.exception(), WorkerLost)

    signal_all(hosts[takers[1]], signal.SIGKILL)
    with monkeypatch.context() as impatient:
        impatient.setattr("branchwork.execution.pool.workers.SILENCE_SECONDS", 0)
        assert "its host gave no sign of life" in str(second.exception())
    assert all(run.state.is_final() for run in pool.runs())

    pool.start_worker("c")
    assert pool.submit(requests[1]).result().error is None
    assert pool.store.get(requests[1].place.log) == b"resumed from " + held[1]


def test_it_passes_the_conformance_suite(pool):
    pool.start_worker("only")
    check_executor(PoolExecutor(Settings(pool=pool.name)), pool.store.url)


def test_a_campaigns_secret_reaches_a_worker_and_not_the_runs_record(pool):
    (pool.folder / "code/step.sh").write_text('echo "$2" | tr a-z A-Z')
    command = ["sh", "step.sh", "--api-key", "<secret:BRANCHWORK_API_KEY>"]
    request = pool.request("e0001").replace(
        workload={"kind": "command", "run": command, "env": ["BRANCHWORK_API_KEY"]}, command=command
    )
    save_request(pool.store, request)
    context = ExecutorContext(
        campaign="trial",
        store=pool.store,
        workload=request.workload,
        resources={},
        folder=pool.folder,
        variables={"BRANCHWORK_API_KEY": "made-up-argument"},
    )
    pool.start_worker("only")

    with PoolExecutor(Settings(pool=pool.name)).open(context) as workers:
        assert workers.run(request).error is None

    assert pool.store.get(request.place.log) == b"MADE-UP-ARGUMENT\n"
    assert "made-up" not in pool.runs()[0].model_dump_json()
    assert pool.client.request("POST", "/block_documents/count", json={}).json() == 0
