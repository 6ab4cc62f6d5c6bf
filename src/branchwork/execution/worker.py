"""One stage from start to result. Every executor ends up here."""

import os
import threading
import time
from collections.abc import Mapping
from contextlib import suppress

from branchwork.config.units import seconds, spell_seconds
from branchwork.errors import DiskFull, StoreError
from branchwork.execution.launch import Launcher, Running
from branchwork.execution.live import LiveStage
from branchwork.execution.log import Log
from branchwork.execution.protocol import Cancelled, Echo, WorkerLost
from branchwork.execution.request import StageRequest, stored_answer
from branchwork.execution.scratch import Scratch, scratch_for
from branchwork.execution.workspace import STOPPED, Workspace
from branchwork.runtime.disks import is_full, naming_a_full_disk, temporary_folder_is_full, wait_for_room
from branchwork.store import Store, open_store
from branchwork.store.checkpoints import CheckpointPruned
from branchwork.store.results import StageResult, save_result

_TICK = 0.5
_SHUTDOWN_SECONDS = 2


def perform(
    request: StageRequest,
    launcher: Launcher,
    variables: Mapping[str, str] = os.environ,
    echo: Echo | None = None,
    cancelled: threading.Event | None = None,
    store: Store | None = None,
    live: LiveStage | None = None,
) -> StageResult:
    """A workload's failure is a result. A fault of the store or the disk is raised, and leaves none.

    Finished work waits for room in a full store. If the run ends before it is saved, the next attempt on
    this machine saves it and does not run the workload again.

    `echo` is given the log as it grows, on this thread. Once `cancelled` is set, the stage is ended and
    `Cancelled` is raised. `store` is the request's, if it is open already, and `live` is given if the
    driver is this process.
    """
    store, cancelled = store or open_store(request.store), cancelled or threading.Event()
    if result := stored_answer(store, request):
        return result
    log = Log(request.workload.env, variables)
    try:
        with naming_a_full_disk(), scratch_for(request) as scratch:
            workspace, fault = (
                Workspace(store, request, scratch.root, log, scratch.finished_after, live),
                None,
            )
            if scratch.finished_after is None:
                fault = _run(launcher, workspace, echo, cancelled)
                if fault is None and request.method != "evaluate":
                    scratch.mark_finished(workspace.seconds)
            result = _save(store, workspace, scratch, fault, cancelled)
    except CheckpointPruned as error:  # no later attempt could do better
        return save_result(store, request.place, StageResult(request=request.digest, error=str(error)))
    except OSError as error:
        raise StoreError(f"{request.title} could not use its scratch folder: {error}") from error
    workspace.tidy()
    return result


def _run(
    launcher: Launcher, workspace: Workspace, echo: Echo | None, cancelled: threading.Event
) -> str | None:
    """Run the workload to its end, and return its fault."""
    try:
        with launcher.launch(workspace) as running:
            fault = _watch(running, workspace, echo, cancelled)
    except (Cancelled, WorkerLost):
        with suppress(StoreError):
            workspace.sync_reports(last=True)
        raise
    workspace.stop_clock()
    if echo and (news := workspace.log.news(ended=True)):
        echo(news)
    return fault


def _save(
    store: Store, workspace: Workspace, scratch: Scratch, fault: str | None, cancelled: threading.Event
) -> StageResult:
    """A failure for lack of disk space is the machine's, so it is raised as `DiskFull` and not saved."""
    request, scratch_is_full = workspace.request, is_full(workspace.root)
    result = wait_for_room(lambda: workspace.collect(fault), cancelled)
    if result.error and not result.stopped and (scratch_is_full or workspace.log.tells_of_a_full_disk()):
        scratch.unmark()
        if scratch_is_full:
            raise temporary_folder_is_full()
        raise DiskFull(
            f"{request.title} found a disk full, perhaps that of the temporary folder "
            f"{workspace.root.parent}; free some space, and run again to go on. {result.error}"
        )
    return wait_for_room(lambda: save_result(store, request.place, result), cancelled)


def _watch(
    running: Running, workspace: Workspace, echo: Echo | None, cancelled: threading.Event
) -> str | None:
    """Wait for the stage to end, and return its fault."""
    timeout, next_sync = workspace.request.resources.timeout, 0.0
    while not running.wait(_TICK) and not cancelled.is_set():
        if echo and (news := workspace.log.news()):
            echo(news)
        if timeout and workspace.seconds > seconds(timeout):
            earlier = f", counting {spell_seconds(workspace.earlier_seconds)} before it was interrupted"
            return f"timed out after {timeout}{earlier if workspace.earlier_seconds else ''}"
        with suppress(StoreError):  # the work goes on through an outage; its result must wait for the store
            workspace.sync_reports()
            if workspace.asked_to_stop():
                return STOPPED
        if (now := time.monotonic()) >= next_sync:
            with suppress(StoreError, OSError):  # such as no room for a file's copy
                workspace.sync_files()
            next_sync = now + min(10 * (time.monotonic() - now), 60)  # large checkpoints are sent less often
    # When a whole run is being killed, the workload may die first. That is no failure of its own, so the
    # worker waits to see whether it is next before it writes one down.
    if cancelled.wait(_SHUTDOWN_SECONDS if running.signalled else 0):
        raise Cancelled(workspace.request.title)
    return running.fault
