"""Starting stages through a fork server. No stage outlives its starter, or leaves a descendant."""

import json
import os
import selectors
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryFile
from typing import Self

import psutil


class GuardedProcess:
    """A process below a guard, with a thread that reads its output."""

    def __init__(self, output: int, status: int, on_output: Callable[[bytes], object]) -> None:
        self._said = b""
        self._reader = threading.Thread(target=self._read, args=(output, status, on_output), daemon=True)
        self._reader.start()

    def wait(self, seconds: float | None = None) -> bool:
        """Whether it ended within that time, with all of its output read."""
        self._reader.join(seconds)
        return not self._reader.is_alive()

    @property
    def status(self) -> int | None:
        """Once it has ended: its exit status, 128 + N for signal N, or None if its guard was killed."""
        code = next(iter(self._numbers[2:]), None)
        return 128 - code if code is not None and code < 0 else code

    def memory(self) -> int:
        """The resident bytes of it and its descendants."""
        total = 0
        with suppress(psutil.Error, IndexError):
            for member in psutil.Process(self._numbers[0]).children(recursive=True):
                with suppress(psutil.Error):
                    total += member.memory_info().rss
        return total

    @property
    def _numbers(self) -> list[int]:
        """The guard's id, the child's id and its exit code, as far as the guard has told them."""
        return [int(word) for word in self._said.split()]

    def _read(self, output: int, status: int, on_output: Callable[[bytes], object]) -> None:
        with selectors.PollSelector() as pipes:
            for pipe in (output, status):
                pipes.register(pipe, selectors.EVENT_READ)
            # Once the guard has gone, a process out of its reach must not hold this thread.
            while pipes.get_map() and (ready := pipes.select(None if status in pipes.get_map() else 1)):
                for key, _ in ready:
                    if not (chunk := os.read(key.fd, 2**16)):
                        pipes.unregister(key.fd)
                        if key.fd == status:
                            self._end_if_unguarded()
                    elif key.fd == status:
                        self._said += chunk
                    else:
                        on_output(chunk)
        os.close(output)
        os.close(status)

    def _end_if_unguarded(self) -> None:
        if len(self._numbers) == 2 and self._numbers[1]:
            with suppress(ProcessLookupError):
                os.killpg(self._numbers[1], signal.SIGKILL)


class ForkServer:
    """One server, whose stages all have the same variables. It starts on first use, and again if killed."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        self._variables, self._lock = dict(variables), threading.Lock()
        self._running: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        self._imported: set[str] = set()
        self._imports: list[str] = []
        self._import_variables: dict[str, str] = {}

    def preload(self, modules: Iterable[str], variables: Mapping[str, str]) -> None:
        """Have the server set `variables` and import `modules`, before it starts its next stage."""
        with self._lock:
            self._imports += (new := [module for module in modules if module not in self._imported])
            self._imported.update(new)
            self._import_variables |= variables

    @contextmanager
    def start(
        self,
        command: Sequence[str],
        folder: Path,
        scratch: Path,
        on_output: Callable[[bytes], object],
        module: str | None = None,
    ) -> Iterator[GuardedProcess]:
        """Run `command` in `folder` until it exits or the block ends.

        If it is `python -m MODULE ...`, name the `module`, and it runs in a fork of the server where that is
        safe. If this process is killed, the command's whole tree ends and the folder `scratch` is removed.
        """
        job = {"command": list(command), "folder": str(folder), "scratch": str(scratch), "module": module}
        (hear, control), (output, speak), (status, tell) = os.pipe(), os.pipe(), os.pipe()
        child = GuardedProcess(output, status, on_output)
        try:
            try:
                self._send(job, hear, speak, tell)
            finally:
                for theirs in (hear, speak, tell):
                    os.close(theirs)
            yield child
        finally:
            with suppress(BrokenPipeError):
                os.write(control, b"!")  # tells the guard that its starter is alive
            os.close(control)
            child.wait()

    def close(self) -> None:
        """End the server, once its stages have ended."""
        with self._lock:
            if self._running:
                (process, channel), self._running = self._running, None
                channel.close()
                process.wait()

    def _send(self, job: Mapping[str, object], *pipes: int) -> None:
        with self._lock, TemporaryFile("w+") as file:
            if self._running and self._running[0].poll() is not None:
                self._running[1].close()
                self._running = None
            self._running = self._running or self._launch()
            json.dump({**job, "imports": self._imports, "variables": self._import_variables}, file)
            file.seek(0)
            self._imports = []
            with suppress(ConnectionError):  # it has just died; the child then has no status
                socket.send_fds(self._running[1], [b"j"], [file.fileno(), *pipes])

    def _launch(self) -> tuple[subprocess.Popen[bytes], socket.socket]:
        ours, theirs = socket.socketpair()
        with theirs:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "branchwork.runtime._fork_server", str(theirs.fileno())],
                env=self._variables,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                process_group=0,  # Ctrl-C reaches this process only, which then ends its stages in order
            )
        return process, ours


class ForkServers:
    """A server for each set of variables and each kind of stage, as libraries read them when they load."""

    def __init__(self) -> None:
        self._servers: dict[object, ForkServer] = {}

    def get(self, kind: str, variables: Mapping[str, str]) -> ForkServer:
        return self._servers.setdefault((kind, frozenset(variables.items())), ForkServer(variables))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for server in list(self._servers.values()):
            server.close()


@cache
def servers_of_this_process() -> ForkServers:
    """For a worker that does many stages and has no moment at which to close them. They end with it."""
    return ForkServers()
