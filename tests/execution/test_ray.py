"""What the ray executor asks of Ray, and what it makes of Ray's answers."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from branchwork.config.campaign import StageResources
from branchwork.config.settings import Settings
from branchwork.errors import UserError
from branchwork.execution.conformance import check_executor
from branchwork.execution.protocol import WorkerLost
from branchwork.execution.ray import RayExecutor
from branchwork.execution.request import StageRequest
from branchwork.runtime.cluster import ray_session
from support.waiting import wait_for

pytestmark = pytest.mark.slow


def request(store, line, **resources):
    return StageRequest(
        store=store.url,
        campaign="trial",
        experiment="e0001",
        stage="train",
        workload={"kind": "command"},
        command=["sh", "-c", line],
        params={},
        seed=1,
        root_seed=2,
        splits=None,
        resources=resources,
    )


def test_memory_is_reserved_and_only_a_cluster_waits_for_a_node(folder_store, tmp_path, caplog):
    with ray_session(cpus=2), ThreadPoolExecutor(1) as thread:
        import ray

        from branchwork.execution.ray.workers import RayWorkers

        echoed, total = [], ray.cluster_resources()["memory"]
        here, most = RayWorkers(tmp_path, os.environ, echoed.append), f"{int(0.6 * total / 10**6)}MB"
        assert here.capacity(StageResources(cpus=0.5)) == 4
        assert here.capacity(StageResources(cpus=0.5, memory=most)) == 1
        assert here.capacity(StageResources(cpus=0.5, memory="900TB")) == 1

        line = "echo waiting; until test -e go; do sleep 0.1; done"
        running = thread.submit(here.run, request(folder_store, line, memory=most))
        try:
            wait_for(lambda: ray.available_resources().get("memory", 0) < total / 2)
        finally:
            (tmp_path / "go").touch()
        assert (running.result().error, echoed) == (None, ["waiting"])

        with pytest.raises(UserError, match="no Ray node has 1 CPUs and 64 GPUs"):
            here.capacity(StageResources(cpus=1, gpus=64))
        assert RayWorkers(None, {}).capacity(StageResources(cpus=1, gpus=64)) == 1
        assert "64 GPUs for one stage, so stages will wait until such a node joins" in caplog.text


def test_a_task_that_rays_memory_monitor_ends_is_a_lost_worker(folder_store, tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_memory_usage_threshold", "0.001")
    with ray_session(cpus=1):
        from branchwork.execution.ray.workers import RayWorkers

        with pytest.raises(WorkerLost, match="its machine ran out of memory"):
            RayWorkers(tmp_path, os.environ).run(request(folder_store, "sleep 60"))


def test_it_passes_the_conformance_suite(ray_cluster):
    check_executor(RayExecutor(Settings()))
