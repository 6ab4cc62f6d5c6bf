"""A command in the user's own image, which has neither Branchwork nor the store's keys.

Files go in and out through Docker's API, since a bind mount fails when the driver is itself in a container.
"""

import signal
import tarfile
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from docker.errors import NotFound
from docker.models.containers import Container
from requests import RequestException

from branchwork.runtime.machine import thread_limits
from branchwork.steps.archive import pack, unpack
from branchwork.steps.launch import Running, describe_exit
from branchwork.steps.workspace import Workspace
from branchwork.tasks.executors.docker.ending import await_end, out_of_memory
from branchwork.tasks.executors.docker.engine import reaching_engine
from branchwork.tasks.executors.docker.fleet import Fleet
from branchwork.tasks.executors.protocol import WorkerLost
from branchwork.workloads.command import Command

_CODE, _STEP = Path("/branchwork/code"), Path("/branchwork/step")


@dataclass(frozen=True)
class ImageLauncher:
    fleet: Fleet
    image: str
    folder: Path
    """A copy of the campaign's folder."""
    variables: Mapping[str, str]
    options: Mapping[str, Any]
    """Mounts and network, as Docker's SDK takes them."""

    @contextmanager
    def launch(self, workspace: Workspace) -> Iterator[Running]:
        request = workspace.request
        run = Command.model_validate(request.workload.options).run
        with self.fleet.container(
            request,
            self.image,
            entrypoint=[*run, request.step, str(workspace.write_request(_STEP))],
            working_dir=str(_CODE),
            environment={"PYTHONUNBUFFERED": "1", **self.variables, **thread_limits(request.resources.cpus)},
            **self.options,
        ) as container:
            with TemporaryFile() as archive:
                pack([*_entries(self.folder, _CODE), *_entries(workspace.root, _STEP)], archive)
                with reaching_engine():
                    container.put_archive("/", archive)
            running = _Container(container, workspace)
            yield running
        running.reader.join(timeout=10)


def _entries(folder: Path, seen_at: Path) -> Iterator[tuple[str, Path]]:
    for path in (folder, *sorted(folder.rglob("*"))):
        yield (seen_at / path.relative_to(folder)).as_posix().lstrip("/"), path


class _Container:
    def __init__(self, container: Container, workspace: Workspace) -> None:
        self.fault: str | None = None
        self._container, self._workspace, self._next_copy = container, workspace, 0.0
        with reaching_engine():
            output = container.attach(stream=True)
            container.start()
        self.reader = threading.Thread(target=self._read, args=(output,), daemon=True)
        self.reader.start()

    def wait(self, seconds: float) -> bool:
        self.reader.join(seconds)  # the engine ends the stream when the container exits
        if self.reader.is_alive():
            self._copy_periodically()
            return False
        ending = await_end(self._container)
        asked, training = self._workspace.request.resources, self._workspace.request.step == "train"
        if ending.status == 128 + signal.SIGKILL and not ending.out_of_memory:
            raise WorkerLost("its container was killed")
        if ending.status:
            self.fault = out_of_memory(asked) if ending.out_of_memory else describe_exit(ending.status)
        with reaching_engine():
            for name in ("artifacts", "checkpoint" if training else "result.json"):
                self._copy_out(name)
        return True

    def _copy_periodically(self) -> None:
        if (began := time.monotonic()) < self._next_copy:
            return
        with suppress(RequestException, tarfile.TarError):  # a file changed under the copy; the next has it
            for name in ("resume", "artifacts"):
                self._copy_out(name)
        now = time.monotonic()
        self._next_copy = now + min(max(10 * (now - began), 2), 60)  # large checkpoints are copied less often

    def _copy_out(self, name: str) -> None:
        """Make the workspace's file or folder of that name equal to the container's."""
        root = self._workspace.root
        try:
            chunks, _ = self._container.get_archive(str(_STEP / name))
        except NotFound:
            self._container.reload()  # raises if it is the container that has gone
            return
        with TemporaryFile() as archive:
            archive.writelines(chunks)
            archive.seek(0)
            copied = unpack(archive, root)
        for file in (root / name).rglob("*"):
            if file.is_file() and file not in copied:
                file.unlink()

    def _read(self, output: Iterator[bytes]) -> None:
        for chunk in output:
            self._workspace.log.write(chunk)
