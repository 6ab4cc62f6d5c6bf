"""The docker executor, one step at a time, in Branchwork's image and in a user's."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import count
from threading import Barrier

import pytest

from branchwork.config.loading import load_campaign
from branchwork.config.settings import Settings
from branchwork.errors import BranchworkError, UserError
from branchwork.execution.bundle import save_bundle
from branchwork.execution.conformance import check_executor
from branchwork.execution.docker import DockerExecutor
from branchwork.execution.docker.workers import open_docker
from branchwork.execution.gpus import choose_gpus
from branchwork.execution.protocol import Cancelled, WorkerLost
from branchwork.execution.remote import save_request
from branchwork.execution.request import StageRequest
from branchwork.store import open_store
from branchwork.store.files import TreeStore
from branchwork.store.layout import CampaignKeys, split_key
from branchwork.store.results import fetch_checkpoint, find_result
from branchwork.store.trees import scan_folder
from support.engine import IMAGE, PLAIN_IMAGE
from support.travelling import facts, is_held, write_campaign
from support.trees import describe
from support.waiting import wait_for

pytestmark = pytest.mark.slow
either_image = pytest.mark.parametrize("image", [None, PLAIN_IMAGE], ids=["ours", "theirs"])


class Bench:
    """An executor on MinIO, with what it has echoed."""

    def __init__(self, folder, store, stack):
        self.folder, self.store, self.stack, self.echoed = folder, store, stack, []

    def open(self, variables=None, **settings):
        settings = Settings(**{"image": IMAGE, "gpu_image": IMAGE} | settings)
        opened = open_docker(self.store, settings, os.environ | (variables or {}), self.echoed.append)
        return self.stack.enter_context(opened)

    def request(self, *orders, image=None, stage="train", **resources):
        campaign = load_campaign(write_campaign(self.folder, "trip", *orders, image=image))
        self.store.put(split_key("data", stage), b'{"id": 1}\n{"id": 2}\n')
        request = StageRequest(
            store=self.store.url,
            campaign="trip",
            experiment="e0001",
            stage=stage,
            workload=campaign.workload,
            command=campaign.workload.options["run"],
            params={"x": 0.5},
            seed=1,
            root_seed=2,
            splits="data",
            resources=resources,
            bundle=save_bundle(self.store, self.folder, leave_out=[], limit="1MB"),
        )
        save_request(self.store, request)
        return request

    def hold(self, executor, request):
        """Returns the future of a step that has reached its hold."""
        pool = self.stack.enter_context(ThreadPoolExecutor(1))
        self.stack.callback(executor.cancel)
        future = pool.submit(executor.run, request)
        wait_for(lambda: is_held(self.store, "trip") or future.done(), 600)
        assert not future.done(), future.result()
        return future


@pytest.fixture
def bench(tmp_path, s3_url, token, containers):
    with ExitStack() as stack:
        yield Bench(tmp_path, open_store(s3_url), stack)
        assert containers() == []


@either_image
def test_a_checkpoint_goes_from_one_container_to_the_next(bench, image, token):
    executor = bench.open()
    trained = executor.run(bench.request(image=image))
    scored = executor.run(bench.request(image=image, stage="val"))

    fetch_checkpoint(bench.store, "trip", "e0001", bench.folder / "back")
    assert (trained.error, list(describe(bench.folder / "back"))) == (None, ["deep", "deep/weight"])
    assert scored.scores == (0.51, 0.52)
    found = facts(bench.store, "trip")
    assert found["token"] == "$TRAVEL_TOKEN"
    assert found["branchwork"] == ("AWS_SECRET_ACCESS_KEY" in found["variables"]) == (image is None)
    assert image or found["user"] != 0
    assert [text.count('"token": "$TRAVEL_TOKEN"') for text in bench.echoed] == [1, 1]


@either_image
def test_a_checkpoint_comes_back_as_written_and_pictures_arrive(bench, image, tmp_path_factory):
    (pictures := tmp_path_factory.mktemp("pictures") / "0.png").write_text("picture")
    TreeStore(bench.store, CampaignKeys("trip").data).save(
        "all", scan_folder(pictures.parent), lambda _: pictures
    )
    executor = bench.open()
    for stage in ("train", "val"):
        request = bench.request("tree", image=image, stage=stage).replace(data_tree="all")
        save_request(bench.store, request)
        assert executor.run(request).error is None


def test_a_users_image_may_run_as_anyone(bench, engine):
    container = engine.containers.create(PLAIN_IMAGE, ["true"])
    container.commit("branchwork-test-nobody", changes=["USER 65534", 'ENTRYPOINT ["false"]'])
    container.remove()

    assert bench.open().run(bench.request(image="branchwork-test-nobody")).error is None
    assert facts(bench.store, "trip")["user"] == 65534


@either_image
def test_a_killed_container_is_a_lost_worker_and_its_successor_resumes(bench, image, engine, containers):
    executor, request = bench.open(), bench.request("hold=e0001", image=image, cpus=0.75, memory="1GB")
    held = bench.hold(executor, request)
    (container,) = containers()
    limits = engine.api.inspect_container(container)["HostConfig"]
    assert (limits["NanoCpus"], limits["Memory"] // 10**6) == (750_000_000, 1000)

    engine.api.kill(container)

    assert isinstance(held.exception(), WorkerLost)
    assert executor.run(request).error is None
    assert facts(bench.store, "trip")["resumed"]


def test_a_stopped_container_is_a_lost_worker_and_what_it_saved_then_is_kept(bench, engine, containers):
    request = bench.request("hold=e0001", image=PLAIN_IMAGE)
    held = bench.hold(bench.open(), request)

    engine.api.stop(*containers(), timeout=60)

    assert isinstance(held.exception(), WorkerLost)
    assert bench.store.get(f"{request.place.resume}/progress") == b"at the stop"


def test_two_drivers_that_choose_together_get_different_gpus(bench, containers, monkeypatch):
    """The containers are made and not started, which needs no GPU."""
    fleets, request = [bench.open(docker_gpus=2).fleet for _ in range(2)], bench.request(gpus=1)
    together, choices = Barrier(2), count()

    def choose_together(*arguments):
        if next(choices) < 2:
            together.wait(60)
        return choose_gpus(*arguments)

    monkeypatch.setattr("branchwork.execution.docker.fleet.choose_gpus", choose_together)
    with ExitStack() as held, ThreadPoolExecutor(2) as threads:
        made = threads.map(
            lambda fleet: held.enter_context(fleet.container(request, PLAIN_IMAGE, command="true")), fleets
        )

        assert sorted(container.labels["branchwork.gpus"] for container in made) == ["0", "1"]
        assert len(containers()) == 2


@either_image
def test_cancel_leaves_no_container_and_no_result(bench, image, containers):
    executor, request = bench.open(), bench.request("hold=e0001", image=image)
    held = bench.hold(executor, request)

    executor.cancel()

    assert isinstance(held.exception(), Cancelled)
    assert containers() == []
    assert find_result(bench.store, request.place) is None
    with pytest.raises(Cancelled):
        executor.run(request)


@either_image
def test_running_out_of_memory_is_reported_as_such(bench, image):
    request = bench.request("hog", image=image, memory="300MB")

    assert bench.open().run(request).error.startswith("train ran out of memory: its limit is 300MB")
    assert "out of memory" in find_result(bench.store, request.place).error


@either_image
def test_a_step_that_times_out_fails(bench, image):
    result = bench.open().run(bench.request("hold=e0001", image=image, timeout="1s"))

    assert result.error.startswith("train timed out after 1s")


def test_mounts_reach_a_users_image(bench, tmp_path_factory):
    gate = tmp_path_factory.mktemp("gate")
    (gate / "go").touch()
    executor = bench.open(mounts=f"{gate}:/tmp:ro")

    assert executor.run(bench.request("hold=e0001", image=PLAIN_IMAGE, timeout="5m")).error is None


def test_a_missing_image_is_named_before_anything_starts(bench, minio):
    absent = f"{minio.address}/absent:1"  # a server of ours, and no registry
    theirs, ours = bench.request(image=absent), bench.request()

    with pytest.raises(UserError, match=f"the image {absent} is not here and cannot be pulled"):
        bench.open().check(theirs.workload, theirs.resources)
    with pytest.raises(UserError, match=r"the image unbuilt:cpu is not on this Docker engine; build it"):
        bench.open(image="unbuilt:cpu").check(ours.workload, ours.resources)


def test_a_program_that_the_image_lacks_stops_the_run(bench):
    request = bench.request(image=PLAIN_IMAGE)
    request = request.replace(command=["julia"])

    with pytest.raises(BranchworkError, match=r"julia.*not found"):
        bench.open().run(request)
    assert find_result(bench.store, request.place) is None


def test_wrong_keys_in_the_container_stop_the_run(bench):
    executor = bench.open({"AWS_SECRET_ACCESS_KEY": "not-the-right-one"})

    with pytest.raises(BranchworkError, match=r"refused the keys \(SignatureDoesNotMatch\)") as refusal:
        executor.run(bench.request())
    assert not isinstance(refusal.value, WorkerLost)


def test_what_the_engine_does_not_have_is_refused(bench):
    executor = bench.open(docker_gpus=2)

    assert executor.capacity(bench.request(cpus=0.1, gpus=0.5).resources) == 4
    for asked, unit in ({"cpus": 4096}, "CPUs"), ({"gpus": 3}, "GPUs"), ({"memory": "900TB"}, "GB of memory"):
        with pytest.raises(UserError, match=unit):
            executor.capacity(bench.request(**asked).resources)


def test_it_passes_the_conformance_suite(engine, s3_url, containers):
    check_executor(DockerExecutor(Settings(image=IMAGE)), s3_url)
    assert containers() == []
