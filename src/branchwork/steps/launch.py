"""Starting a workload as a process of this machine."""

import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from branchwork.config.units import size_in_bytes
from branchwork.runtime.machine import thread_limits
from branchwork.runtime.processes import guarded, tree_memory
from branchwork.steps.workspace import Workspace
from branchwork.workloads.command import Command

# When a whole run is being killed, the workload may die first. That is no failure of its own, so a worker
# waits to see whether it is next before it writes one down.
_SHUTDOWN_SIGNALS = (signal.SIGKILL, signal.SIGTERM, signal.SIGHUP, signal.SIGINT)
_SHUTDOWN_SECONDS = 2


class Running(Protocol):
    fault: str | None
    """Once it has ended, what went wrong, as the end of the sentence "train ..."."""

    def wait(self, seconds: float) -> bool:
        """Whether it ended within that time. Its files so far are then in the workspace."""


class Launcher(Protocol):
    def launch(self, workspace: Workspace) -> AbstractContextManager[Running]:
        """Start the workload, writing to the workspace's log. Leaving the block ends all of it."""


def describe_exit(status: int) -> str | None:
    if status == 128 + signal.SIGKILL:
        return "was killed (SIGKILL), most likely for running out of memory"
    if status - 128 in list(signal.Signals):
        return f"was ended by {signal.Signals(status - 128).name} (status {status})"
    return f"exited with status {status}" if status else None


@dataclass(frozen=True)
class ProcessLauncher:
    folder: Path
    """The campaign's folder, or a copy of it."""
    variables: Mapping[str, str]

    @contextmanager
    def launch(self, workspace: Workspace) -> Iterator[Running]:
        request = workspace.request
        command = [*_program(workspace), request.step, str(workspace.write_request(workspace.root))]
        env = {"PYTHONUNBUFFERED": "1", **self.variables, **thread_limits(request.resources.cpus)}
        with guarded(
            command, cwd=self.folder, env=env, scratch=workspace.root, output=subprocess.PIPE
        ) as process:
            running = _Process(process, workspace)
            yield running
        running.reader.join(timeout=10)


def _program(workspace: Workspace) -> list[str]:
    spec = workspace.request.workload
    if spec.kind == "command":
        return Command.model_validate(spec.options).arguments()
    (workspace.root / "workload.json").write_bytes(spec.model_dump_json().encode())
    return [sys.executable, "-P", "-m", "branchwork.workloads.host", str(workspace.root / "workload.json")]


class _Process:
    def __init__(self, process: subprocess.Popen[bytes], workspace: Workspace) -> None:
        self.fault: str | None = None
        self._process, self._memory = process, workspace.request.resources.memory
        self.reader = threading.Thread(target=self._read, args=(workspace,), daemon=True)
        self.reader.start()

    def wait(self, seconds: float) -> bool:
        self.reader.join(seconds)  # the guard closes the pipe last, as it exits
        if not self.reader.is_alive():
            status = self._process.wait()
            status = 128 - status if status < 0 else status
            if status - 128 in _SHUTDOWN_SIGNALS:
                time.sleep(_SHUTDOWN_SECONDS)
            self.fault = describe_exit(status)
            return True
        if self._memory and tree_memory(self._process) > size_in_bytes(self._memory):
            self.fault = f"ran out of memory: its limit is {self._memory}"
            return True
        return False

    def _read(self, workspace: Workspace) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as output:
            while chunk := output.read(2**16):
                workspace.log.write(chunk)
