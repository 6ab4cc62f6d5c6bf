"""`make stack`: Prefect, MinIO and a worker for each pool on this machine, deployed, until Ctrl-C.

With a Docker engine, runs are containers. Without one they are processes.
"""

import argparse
import os
import secrets
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx

from branchwork.config.settings import GPU_POOL, POOL
from branchwork.errors import BranchworkError, UserError
from branchwork.runtime.processes import guarded
from branchwork.tasks.executors.docker.engine import connect

ROOT = Path(__file__).resolve().parents[1]
PATH = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"], f"{ROOT}/.tools/minio/bin"])


class Stack:
    def __init__(self, folder: Path, prefect_port: int, minio_port: int, running: ExitStack) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.folder, self.prefect_port, self.minio_port = folder, prefect_port, minio_port
        self.shared = {
            "PREFECT_API_URL": f"http://127.0.0.1:{prefect_port}/api",
            "PREFECT_API_AUTH_STRING": f"admin:{self._secret('prefect-password')}",
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{minio_port}",
            "AWS_ACCESS_KEY_ID": self._secret("minio-user"),
            "AWS_SECRET_ACCESS_KEY": self._secret("minio-password"),
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "BRANCHWORK_STORE": "s3://branchwork/store",
        }
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
        own = {"PATH": PATH, "PREFECT_HOME": str(folder / "prefect"), "DO_NOT_TRACK": "1"}
        self._variables = inherited | self.shared | own
        self._running, self._services = running, dict[str, subprocess.Popen[bytes]]()

    def start_servers(self) -> None:
        if not shutil.which("minio", path=PATH):
            raise UserError("minio is not on the path; install it, or micromamba so that `make minio` can")
        for port, flag in ((self.prefect_port, "--prefect-port"), (self.minio_port, "--minio-port")):
            try:
                socket.create_server(("127.0.0.1", port)).close()
            except OSError:
                raise UserError(f"port {port} is taken; free it, or run make stack ARGS='{flag} N'") from None
        self._start(
            "minio",
            ["minio", "server", str(self.folder / "minio"), "--address", f"127.0.0.1:{self.minio_port}"],
            MINIO_ROOT_USER=self.shared["AWS_ACCESS_KEY_ID"],
            MINIO_ROOT_PASSWORD=self.shared["AWS_SECRET_ACCESS_KEY"],
            MINIO_UPDATE="off",
            MINIO_BROWSER="off",
            MINIO_CALLHOME_ENABLE="off",
        )
        self._start(
            "prefect",
            ["prefect", "server", "start", "--host", "127.0.0.1", "--port", str(self.prefect_port)],
            PREFECT_SERVER_API_AUTH_STRING=self.shared["PREFECT_API_AUTH_STRING"],
            PREFECT_SERVER_ANALYTICS_ENABLED="false",
            PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT="false",
            PREFECT_SERVER_UI_STATIC_DIRECTORY=str(self.folder / "ui"),
            PREFECT_SERVER_DATABASE_TIMEOUT="60",
            PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE="prefect.server.concurrency.lease_storage.filesystem",
        )

    def deploy(self, kind: str) -> None:
        if kind == "docker" and not os.environ.get("BRANCHWORK_IMAGE"):
            self._run("docker", "build", "-f", "images/Dockerfile", "-t", "branchwork:cpu", ".")
        self.wait_until(lambda: _answers(f"{self.shared['AWS_ENDPOINT_URL']}/minio/health/cluster"))
        self.wait_until(lambda: _answers(f"{self.shared['PREFECT_API_URL']}/health"))
        self._run("branchwork", "init", "--type", kind)
        self._run("prefect", "--no-prompt", "deploy", "--all")
        for pool in (POOL, GPU_POOL):
            command = ["prefect", "worker", "start", "--pool", pool, "--name", f"{pool}-worker"]
            self._start(f"{pool}-worker", command, PREFECT_WORKER_QUERY_SECONDS="2")

    def save_variables(self) -> Path:
        lines = (f"export {name}={shlex.quote(value)}\n" for name, value in self.shared.items())
        (file := self.folder / "env").write_text("".join(lines))
        return file

    def wait_until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            for name, process in self._services.items():
                if process.poll() is not None:
                    raise BranchworkError(f"{name} has stopped; see {self.folder / name}.log")
            time.sleep(0.5)

    def _secret(self, name: str) -> str:
        if not (file := self.folder / name).exists():
            file.write_text(secrets.token_hex(16))
        return file.read_text()

    def _start(self, name: str, command: list[str], **variables: str) -> None:
        hold = self._running.enter_context
        log, scratch = hold((self.folder / f"{name}.log").open("ab")), Path(hold(TemporaryDirectory()))
        env = self._variables | variables
        self._services[name] = hold(guarded(command, cwd=self.folder, env=env, scratch=scratch, output=log))

    def _run(self, *command: str) -> None:
        if subprocess.run(command, cwd=ROOT, env=self._variables, stdout=sys.stderr).returncode:
            raise BranchworkError(f"`{shlex.join(command)}` failed")


def _answers(url: str) -> bool:
    with suppress(httpx.TransportError):
        return httpx.get(url, trust_env=False).is_success
    return False


def _pool_type() -> str:
    try:
        connect().close()
    except UserError as error:
        print(f"Runs will be processes and not containers, because {error}.", file=sys.stderr)
        return "process"
    return "docker"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=ROOT / ".tools/stack", help="holds all of its state")
    parser.add_argument("--prefect-port", type=int, default=4200)
    parser.add_argument("--minio-port", type=int, default=9000)
    given = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as running:
        stack = Stack(given.folder.absolute(), given.prefect_port, given.minio_port, running)
        stack.start_servers()
        stack.deploy(_pool_type())
        print(
            "The stack is up, until Ctrl-C. In another shell:",
            f"  source {shlex.quote(str(stack.save_variables()))}",
            "  prefect deployment run branchwork/campaign -p file=example:metabbo --watch",
            f"The UI is at http://127.0.0.1:{given.prefect_port}; its password is $PREFECT_API_AUTH_STRING.",
            sep="\n",
            flush=True,
        )
        stack.wait_until(lambda: False)


if __name__ == "__main__":
    try:
        main()
    except BranchworkError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
