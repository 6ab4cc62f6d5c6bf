"""A rootless Docker engine, in a user namespace, and that engine's shutdown.

Its image is empty, and sees this machine's programs through mounts.
"""

import asyncio
import io
import os
import shutil
import subprocess
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import docker
import pytest
from prefect_docker.worker import DockerWorkerJobConfiguration

from branchwork.config.loading import load_campaign
from branchwork.config.settings import Settings
from branchwork.deploy.templates import docker_template
from branchwork.execution.bundle import save_bundle
from branchwork.execution.remote import save_request
from branchwork.execution.request import StageRequest
from branchwork.flows.step import step
from branchwork.store import open_store
from support.engine import OFFLINE, ROOT
from support.travelling import history, is_held, write_campaign
from support.waiting import wait_for

pytestmark = pytest.mark.slow

IMAGE = "branchwork-test-empty"
_PYTHON = {ROOT, sys.prefix, sys.base_prefix, *(path for path in sys.path if path.endswith("site-packages"))}
MOUNTS = ",".join(
    f"{path}:{path}:ro" for path in ("/usr", "/bin", "/lib", "/lib64", *_PYTHON) if Path(path).exists()
)


@pytest.fixture(scope="module")
def rootless():
    if os.geteuid() != 0 or not shutil.which("dockerd"):
        pytest.skip("these tests need root and dockerd")
    with TemporaryDirectory(prefix="bw") as name, (folder := Path(name)).joinpath("log").open("wb") as log:
        # This does what RootlessKit does, which would need entries in /etc/subuid.
        own = {
            "PATH": os.environ["PATH"],
            "HOME": name,
            "XDG_RUNTIME_DIR": name,
            "ROOTLESSKIT_STATE_DIR": name,
        }
        inside = 'echo; read mapped; exec sh -c \'mount -t tmpfs none /run && exec dockerd "$@" >&2\' - "$@"'
        options = [*OFFLINE, "--userland-proxy=false", f"--host=unix://{name}/sock"]
        command = ["unshare", "--user", "--mount", "--net", "sh", "-c", inside, "-", *options]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
        with subprocess.Popen(command, env=own, cwd=folder, **pipes) as daemon:
            try:
                if daemon.stdout.readline():
                    for ids in ("uid_map", "gid_map"):
                        Path(f"/proc/{daemon.pid}/{ids}").write_text("0 0 1\n1 200000 65536\n")
                    daemon.stdin.close()
                client = wait_for(lambda: daemon.poll() is not None or _connect(folder))
                if daemon.poll() is not None:
                    pytest.skip(
                        f"no rootless engine can be started here: {(folder / 'log').read_text()[-300:]}"
                    )
                with closing(client):
                    tarfile.open(fileobj=(empty := io.BytesIO()), mode="w").close()
                    changes = [
                        "USER 1000",
                        f"ENV PATH={Path(sys.executable).parent}:/usr/bin TMPDIR=/dev/shm",
                    ]
                    client.api.import_image_from_data(empty.getvalue(), IMAGE, changes=changes)
                    variables = {
                        "DOCKER_HOST": f"unix://{name}/sock",
                        "BRANCHWORK_IMAGE": IMAGE,
                        "BRANCHWORK_MOUNTS": MOUNTS,
                    }
                    yield SimpleNamespace(folder=folder, client=client, daemon=daemon, variables=variables)
            finally:
                daemon.terminate()


def _connect(folder):
    with suppress(docker.errors.DockerException):
        return docker.DockerClient(f"unix://{folder}/sock", timeout=300)


def test_steps_write_a_folder_store_as_the_engines_owner(rootless, token):
    file, store = write_campaign(rootless.folder / "code", "own"), rootless.folder / "store"
    as_a_user = ["unshare", "--map-user=1000", "--map-group=1000"]  # the same owner, whose id is now not 0
    command = [sys.executable, "-m", "branchwork", "run", file, "--store", store, "--executor", "docker"]

    done = subprocess.run(
        [*as_a_user, *command],
        env=os.environ | rootless.variables,
        cwd=rootless.folder,
        capture_output=True,
        text=True,
    )

    assert done.returncode == 0, done.stdout + done.stderr
    assert history(open_store(store), "own").finished
    assert {path.stat().st_uid for path in store.rglob("*")} == {0}


def test_a_pools_run_can_use_its_workers_socket_wherever_that_is_and_whichever_group_has_it(
    rootless, monkeypatch
):
    template = docker_template(Settings(mounts=MOUNTS), IMAGE, ["BRANCHWORK_DOCKER_SOCKET"])
    os.chown(socket := rootless.folder / "sock", -1, 204321)
    monkeypatch.setenv("BRANCHWORK_DOCKER_SOCKET", str(socket))

    job = asyncio.run(DockerWorkerJobConfiguration.from_template_and_values(template, {}, client=object()))
    ping = ["python", "-c", "import docker; print(docker.from_env().ping())"]
    said = rootless.client.containers.run(IMAGE, ping, volumes=job.volumes, **job.container_create_kwargs)

    assert (said, job.env["BRANCHWORK_DOCKER_SOCKET"]) == (b"True\n", str(socket))


@pytest.mark.usefixtures("prefect_api", "token")
def test_a_pools_step_whose_engine_shuts_down_is_crashed_and_not_failed(
    rootless, folder_store, tmp_path, monkeypatch
):
    """Last, since it ends the engine."""
    for name, value in rootless.variables.items():
        monkeypatch.setenv(name, value)
    workload = load_campaign(write_campaign(tmp_path / "code", "trip", "hold=e0001", image=IMAGE)).workload
    request = StageRequest(
        store=folder_store.url,
        campaign="trip",
        experiment="e0001",
        stage="train",
        workload=workload,
        command=workload.options["run"],
        params={"x": 0.5},
        seed=1,
        root_seed=2,
        splits=None,
        resources={},
        bundle=save_bundle(folder_store, tmp_path / "code", leave_out=[], limit="1MB"),
    )
    save_request(folder_store, request)

    with ThreadPoolExecutor(1) as thread:
        thread.submit(wait_for, lambda: is_held(folder_store, "trip")).add_done_callback(
            lambda _: rootless.daemon.terminate()
        )
        state = step(folder_store.url, request.place.request, return_state=True)

    assert is_held(folder_store, "trip")
    assert state.is_crashed(), state.message
    assert folder_store.get(request.place.result) is None
