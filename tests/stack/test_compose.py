"""The compose file, as Docker Compose reads it. Its images cannot be pulled in a test, so it is not run."""

import json
import os
import shutil
import subprocess

import pytest

from support.engine import ROOT

pytestmark = pytest.mark.slow

SECRETS = {
    name: f"secret-{number}"
    for number, name in enumerate(
        ("PREFECT_PASSWORD", "POSTGRES_PASSWORD", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
    )
}


@pytest.fixture(scope="module")
def config():
    installed = shutil.which("docker-compose", path=ROOT / ".tools/compose/bin")
    compose = [installed] if installed else ["docker", "compose"]
    if not shutil.which(compose[0]) or subprocess.run([*compose, "version"], capture_output=True).returncode:
        pytest.skip("Docker Compose is not installed")
    command = [*compose, "-f", ROOT / "images/compose.yaml", "--profile", "gpu", "config", "--format", "json"]
    return lambda given: subprocess.run(command, env=os.environ | given, capture_output=True, text=True)


def test_it_is_valid_and_publishes_ports_on_loopback_only(config):
    done = config(SECRETS)

    assert done.returncode == 0, done.stderr
    services = json.loads(done.stdout)["services"]
    assert services.keys() == {"postgres", "minio", "prefect", "deploy", "ui", "worker", "gpu-worker"}
    assert [port["host_ip"] for one in services.values() for port in one.get("ports", ())] == [
        "127.0.0.1"
    ] * 3


@pytest.mark.parametrize("name", SECRETS)
def test_no_secret_has_a_default(config, name):
    done = config(SECRETS | {name: ""})

    assert done.returncode != 0
    assert f"set {name}" in done.stderr
