"""A real Docker engine and Branchwork's image, with nothing to pull. Its data is kept in .tools/."""

import hashlib
import os
import shutil
import subprocess
import sys
from collections import Counter
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import docker
import pytest

from branchwork.runtime.environment import variables
from support.waiting import wait_for

ROOT = Path(__file__).parents[2]
PLAIN_IMAGE = "branchwork-test-base"
"""Debian with Python, and no Branchwork."""
IMAGE = "branchwork-test:cpu"

OFFLINE = ["--bridge=none", "--iptables=false", "--ip6tables=false", "--ip-forward=false", "--ip-masq=false"]


@contextmanager
def docker_engine():
    """A client of the engine that is running, or else of one that lasts as long as the block."""
    if os.geteuid() != 0:
        pytest.skip("the Docker tests need root")
    if client := _connect():
        with closing(client):
            yield client
        return
    _require("dockerd")
    with TemporaryDirectory(prefix="bw") as folder, variables({"DOCKER_HOST": f"unix://{folder}/sock"}):
        log = Path(folder, "log")
        places = [
            f"--data-root={ROOT}/.tools/docker",
            f"--exec-root={folder}/exec",
            f"--pidfile={folder}/pid",
        ]
        with log.open("wb") as output:
            command = ["dockerd", *OFFLINE, *places, f"--host={os.environ['DOCKER_HOST']}"]
            daemon = subprocess.Popen(command, stdout=output, stderr=output)
        try:
            client = wait_for(lambda: daemon.poll() is not None or _connect())
            if daemon.poll() is not None:
                pytest.skip(f"no Docker engine can be started here: {log.read_text().splitlines()[-1]}")
            with closing(client):
                yield client
        finally:
            daemon.terminate()
            daemon.wait()
            subprocess.run(["umount", f"{folder}/exec/netns/default"], capture_output=True)  # dockerd's


def build_plain_image(client):
    if client.images.list(PLAIN_IMAGE):
        return
    _require("debootstrap")
    with TemporaryDirectory() as folder:
        packages = "--include=python3,python3-venv,ca-certificates"
        _run("debootstrap", "--variant=minbase", packages, "bookworm", f"{folder}/root")
        _run("tar", "-C", f"{folder}/root", "--exclude=./var/cache/apt", "-cf", f"{folder}/root.tar", ".")
        _run("docker", "import", f"{folder}/root.tar", PLAIN_IMAGE)


def build_image(client):
    """From images/, on wheels that this machine's pip fetches."""
    requirements = _run(sys.executable, "images/requirements.py", "pyproject.toml")
    requirements += "async-timeout"  # for Debian's Python 3.11.2; pip judges markers by this interpreter
    digest = hashlib.sha256(requirements.encode() + (ROOT / "constraints.txt").read_bytes()).hexdigest()
    base = f"branchwork-test-wheels:{digest[:12]}"
    if not client.images.list(base):
        with TemporaryDirectory() as wheels:
            download = ["download", "--python-version=3.11", "--only-binary=:all:", "-c", "constraints.txt"]
            _run(sys.executable, "-m", "pip", *download, "-d", wheels, *requirements.splitlines())
            _build("images/wheels.Dockerfile", PLAIN_IMAGE, base, wheels)
    _build("images/Dockerfile", base, IMAGE, ".")


def steps(started):
    """How often each step has had a container, by the fixture `started`."""
    return Counter(labels["branchwork.step"] for labels in started if "branchwork.step" in labels)


def _build(file, base, tag, context):
    _run("docker", "build", "--network=none", "-f", file, f"--build-arg=BASE={base}", "-t", tag, context)


def _connect():
    try:
        return docker.from_env(timeout=300)
    except docker.errors.DockerException:
        return None


def _require(program):
    if not shutil.which(program):
        pytest.skip(f"the Docker tests need {program}, which is not installed")


def _run(*command):
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, f"{command} failed:\n{done.stdout[-3000:]}\n{done.stderr[-3000:]}"
    return done.stdout
