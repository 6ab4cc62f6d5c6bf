"""A command in the user's own image, which has neither Branchwork nor the store's keys.

Files go in and out through Docker's API, since a bind mount fails when the driver is itself in a container.
"""

import base64
import json
import os
import re
import signal
import tarfile
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from docker.errors import NotFound
from docker.models.containers import Container

from branchwork.execution.archive import pack_folders, unpack, unpack_folder
from branchwork.execution.docker.ending import await_end, out_of_memory
from branchwork.execution.docker.engine import reaching_engine
from branchwork.execution.docker.fleet import Fleet
from branchwork.execution.launch import Running, stage_variables
from branchwork.execution.protocol import WorkerLost
from branchwork.execution.reads import count_every_file
from branchwork.execution.workspace import Workspace
from branchwork.runtime.disks import naming_a_full_disk, wait_for_room
from branchwork.runtime.processes import describe_exit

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
        count_every_file(workspace, self.folder)
        with self.fleet.container(
            request,
            self.image,
            entrypoint=[*request.command, request.method, str(workspace.write_request(_STEP))],
            working_dir=str(_CODE),
            environment=stage_variables(self.variables, request.resources.cpus),
            **self.options,
        ) as container:
            with TemporaryFile() as archive:
                as_root = container.attrs["Config"].get("User", "").partition(":")[0] in ("", "0", "root")
                pack_folders({_CODE: self.folder, _STEP: workspace.root}, archive, for_any_user=not as_root)
                with reaching_engine():
                    container.put_archive("/", archive)
            running = _Container(container, workspace, self.fleet.disbanded)
            yield running
        running.reader.join(timeout=10)


class _Container:
    def __init__(self, container: Container, workspace: Workspace, cancelled: threading.Event) -> None:
        self._cancelled = cancelled
        self.fault: str | None = None
        self.signalled = False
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
        asked = self._workspace.request.resources
        if ending.status == 128 + signal.SIGKILL and not ending.out_of_memory:
            raise WorkerLost("its container was killed")
        if ending.status == 128 + signal.SIGTERM and not ending.out_of_memory:
            self._copy_what_lasts()  # a program may save its state when it is told to stop
            self._workspace.sync_files()
            raise WorkerLost("its container was stopped")
        if ending.status:
            self.fault = out_of_memory(asked) if ending.out_of_memory else describe_exit(ending.status)
        wait_for_room(self._copy_the_outcome, self._cancelled)
        return True

    def _copy_the_outcome(self) -> None:
        writes_files = self._workspace.request.method != "evaluate"
        with reaching_engine(), naming_a_full_disk():
            for name in ("artifacts", "progress.jsonl", "result.json", *["checkpoint"] * writes_files):
                self._copy_out(name)

    def _copy_periodically(self) -> None:
        if (began := time.monotonic()) < self._next_copy:
            return
        self._copy_what_lasts()
        now = time.monotonic()
        self._next_copy = now + min(max(10 * (now - began), 2), 60)  # large checkpoints are copied less often

    def _copy_what_lasts(self) -> None:
        """What the next attempt would go on from."""
        with suppress(OSError, tarfile.TarError):  # a file changed under the copy, or there is no room for it
            for name in ("resume", "artifacts", "progress.jsonl"):
                self._copy_out(name)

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
            if (root / name).is_dir():
                unpack_folder(
                    archive, root / name, _STEP / name, lambda path: self._time_of(_STEP / name / path)
                )
            else:
                unpack(archive, root)

    def _time_of(self, path: Path) -> int:
        """In nanoseconds, which the engine tells in a header for one path at a time."""
        api = self._container.client.api  # type: ignore[union-attr]
        url = f"{api.base_url}/v{api.api_version}/containers/{self._container.id}/archive"
        (answer := api.head(url, params={"path": os.fsencode(path)}, timeout=api.timeout)).raise_for_status()
        stamp = json.loads(base64.b64decode(answer.headers["X-Docker-Container-Path-Stat"]))["mtime"]
        fraction = "".join(re.findall(r"\.(\d+)", stamp))
        return int(datetime.fromisoformat(stamp).replace(microsecond=0).timestamp()) * 10**9 + int(
            f"{fraction:0<9}"
        )

    def _read(self, output: Iterator[bytes]) -> None:
        for chunk in output:
            self._workspace.log.write(chunk)
