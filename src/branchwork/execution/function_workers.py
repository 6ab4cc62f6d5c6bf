"""Worker processes that call one Python function again and again, so that a cheap call stays cheap."""

import os
import pickle
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self
from uuid import uuid4

import cloudpickle

from branchwork.errors import UserError
from branchwork.execution.launch import Launcher, Process, Running, stage_variables
from branchwork.execution.log import Log
from branchwork.execution.workspace import Workspace
from branchwork.runtime.forks import ForkServer, ForkServers

_HOST = "branchwork.workloads.function_host"


def pickled(function: Callable[..., object]) -> bytes:
    """The function with all that it refers to, and where to find its modules.

    Raises:
        UserError: It refers to something that cannot be sent to another process.
    """
    try:
        return pickle.dumps(sys.path) + bytes(cloudpickle.dumps(function))
    except Exception as error:
        raise UserError(
            f"the objective runs in other processes, and cannot be sent there: {error}; "
            "open files, locks and connections inside it"
        ) from error


class _Worker(ExitStack):
    """Closing it ends its process, and all that the function started."""

    def __init__(self, server: ForkServer, code: bytes, folder: Path, log: Log) -> None:
        super().__init__()
        home = Path(self.enter_context(TemporaryDirectory(prefix="branchwork-function-")))
        (home / "function").write_bytes(code)
        os.mkfifo(home / "requests")
        self._requests = self.enter_context((home / "requests").open("r+b", buffering=0))
        self._mark, self._held, self._log = uuid4().hex.encode(), b"", log
        self.returned, self.raised = threading.Event(), False
        command = [sys.executable, "-P", "-m", _HOST, str(home), self._mark.decode()]
        self.child = self.enter_context(server.start(command, folder, home, self._hear))

    def call(self, request: Path, log: Log) -> None:
        self._log = log
        self.returned.clear()
        self._requests.write(os.fsencode(request) + b"\n")

    def _hear(self, chunk: bytes) -> None:
        """The mark is one short write, and so arrives in one piece unless a read ends within it."""
        text, mark, verdict = (self._held + chunk).partition(self._mark)
        if mark and verdict:
            self._log.write(text + verdict[1:])
            self._held, self.raised = b"", verdict.startswith(b"1")
            self.returned.set()
            return
        text += mark
        held = max(size for size in range(len(self._mark) + 1) if text.endswith(self._mark[:size]))
        self._log.write(text[: len(text) - held])
        self._held = text[len(text) - held :]


class _FunctionCall(Process):
    def __init__(self, worker: _Worker, memory: str | None) -> None:
        super().__init__(worker.child, memory)
        self._worker = worker

    def wait(self, seconds: float) -> bool:
        if self._worker.returned.wait(seconds):
            self.fault = "raised an exception" if self._worker.raised else None
            return True
        ended = super().wait(0)
        self.fault = self.fault or ("exited without returning" if ended else None)
        return ended


class FunctionWorkers:
    """Keeps idle workers. One that is stopped, times out or dies is replaced."""

    def __init__(self, code: bytes, folder: Path) -> None:
        """`code` is from `pickled`. The workers run in `folder`."""
        self._code, self._folder, self._servers = code, folder, ForkServers()
        self._idle: dict[object, list[_Worker]] = defaultdict(list)
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._servers:
            for worker in (worker for workers in self._idle.values() for worker in workers):
                worker.close()

    def launcher(self, variables: Mapping[str, str]) -> Launcher:
        return _FunctionLauncher(self, variables)

    @contextmanager
    def borrow(self, variables: Mapping[str, str], log: Log) -> Iterator[_Worker]:
        with self._lock:
            idle = self._idle[frozenset(variables.items())]
            server = self._servers.get("function", variables)
            worker = idle.pop() if idle else _Worker(server, self._code, self._folder, log)
        try:
            yield worker
        finally:
            if worker.returned.is_set():
                idle.append(worker)
            else:
                worker.close()


@dataclass(frozen=True)
class _FunctionLauncher:
    workers: FunctionWorkers
    variables: Mapping[str, str]

    @contextmanager
    def launch(self, workspace: Workspace) -> Iterator[Running]:
        resources = workspace.request.resources
        with self.workers.borrow(stage_variables(self.variables, resources.cpus), workspace.log) as worker:
            worker.call(workspace.write_request(workspace.root), workspace.log)
            yield _FunctionCall(worker, resources.memory)
