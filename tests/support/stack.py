"""What `make stack` brings up, on free ports, and a user's ways of talking to it."""

import os
import shlex
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import pytest

from branchwork.runtime.environment import variables
from branchwork.runtime.machine import free_port
from branchwork.store import open_store
from support.engine import ROOT
from support.waiting import wait_for

PATIENCE = 900
_ENDED = ("COMPLETED", "FAILED", "CRASHED", "CANCELLED")


@contextmanager
def running_stack(folder, **settings):
    """Prefect runs on PostgreSQL, as it does in the compose file."""
    if not _postgres("initdb"):
        pytest.skip("the stack's tests need PostgreSQL, which is not installed")
    env = os.environ | settings
    ports = [f"--{service}-port={free_port()}" for service in ("prefect", "minio", "ui")]
    command = [sys.executable, ROOT / "images/stack.py", f"--folder={folder}", "--postgres", *ports]
    with (
        (folder / "stack.log").open("wb") as log,
        subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=log) as process,
    ):
        try:
            assert b"The stack is up" in process.stdout.readline(), (folder / "stack.log").read_text()
            yield Stack(folder, env)
        finally:
            process.terminate()


def _postgres(program):
    return shutil.which(program) or next(Path("/usr/lib/postgresql").glob(f"*/bin/{program}"), None)


class Stack:
    def __init__(self, folder, env):
        exports = shlex.split((folder / "env").read_text())[1::2]
        shared = dict(export.split("=", 1) for export in exports)
        self.folder, self.variables = folder, env | shared
        self.url, self.password = shared["PREFECT_API_URL"], shared["PREFECT_API_AUTH_STRING"]
        with variables(shared):
            self.store, self.bucket = open_store(shared["BRANCHWORK_STORE"]), open_store("s3://branchwork")
        self._client = httpx.Client(base_url=self.url, auth=tuple(self.password.split(":")), timeout=300)

    def api(self, path, body=None, method=None):
        """Prefect's REST API, which needs no event loop and so works beside a browser."""
        method = method or ("GET" if body is None else "POST")
        response = self._client.request(method, path, json=body, headers={"Connection": "close"})
        return response.raise_for_status().json() if response.content else None

    def command(self, *arguments):
        program = Path(sys.executable).with_name(arguments[0])
        return subprocess.run(
            [program, *arguments[1:]], cwd=ROOT, env=self.variables, capture_output=True, text=True
        )

    def dump_database(self):
        port = (self.folder / "postgres/postmaster.pid").read_text().splitlines()[3]
        password = (self.folder / "postgres-password").read_text()
        url = f"postgresql://prefect:{password}@127.0.0.1:{port}/postgres"
        return subprocess.run([_postgres("pg_dump"), url], capture_output=True, check=True).stdout

    def upload(self, file):
        """Copies a campaign's folder to S3, and returns the file's URL."""
        prefix = f"code/{file.parent.name}"
        for path in file.parent.iterdir():
            self.bucket.upload(f"{prefix}/{path.name}", path)
        return f"{self.bucket.url}/{prefix}/{file.name}"

    def deployment(self, name):
        return self.api(f"/deployments/name/{name if '/' in name else f'branchwork/{name}'}")["id"]

    def start(self, deployment, env=None, **parameters):
        body = {"parameters": parameters, "job_variables": {"env": env} if env else {}}
        return self.api(f"/deployments/{self.deployment(deployment)}/create_flow_run", body)["id"]

    def runs(self, deployment):
        return self.api("/flow_runs/filter", {"deployments": {"id": {"any_": [self.deployment(deployment)]}}})

    def run(self, id):
        return self.api(f"/flow_runs/{id}")

    def wait(self, condition):
        """Like `wait_for`, at a pace that leaves the cores to the stack."""
        return wait_for(lambda: condition() or time.sleep(1), PATIENCE)

    def wait_while_running(self, id, condition):
        self.wait(lambda: condition() or self.run(id)["state_type"] in _ENDED)
        assert condition(), f"{self.run(id)['state']}\n{self.logs(id)}"

    def ended(self, id, expected="COMPLETED"):
        self.wait(lambda: self.run(id)["state_type"] in _ENDED)
        run = self.run(id)
        assert run["state_type"] == expected, f"{run['state']['message']}\n{self.logs(id)}"
        return run

    def crashed(self, id):
        """Prefect's worker misses the exit status of a container that is removed before it looks."""
        with suppress(AssertionError):
            wait_for(lambda: self.run(id)["state_type"] != "RUNNING" or time.sleep(1), 60)
        if self.run(id)["state_type"] == "RUNNING":  # so do as the manual says
            self.api(f"/flow_runs/{id}/set_state", {"state": {"type": "CRASHED"}})
        self.ended(id, "CRASHED")

    def logs(self, id):
        entries = self.api("/logs/filter", {"logs": {"flow_run_id": {"any_": [id]}}})
        return "\n".join(entry["message"] for entry in entries)

    def artifacts(self, id):
        found = self.api("/artifacts/filter", {"artifacts": {"flow_run_id": {"any_": [id]}}})
        return {artifact["key"]: artifact["data"] for artifact in found}
