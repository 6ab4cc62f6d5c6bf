"""One step from start to result. Every executor ends up here."""

import os
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from branchwork.config.units import seconds
from branchwork.errors import StoreError
from branchwork.search.results import StepResult, find_result, save_result
from branchwork.steps.launch import Launcher, Running
from branchwork.steps.log import Log
from branchwork.steps.request import StepRequest
from branchwork.steps.workspace import Workspace
from branchwork.store import Store, open_store

Echo = Callable[[str], object]

_TICK = 0.5


def perform(
    request: StepRequest,
    launcher: Launcher,
    variables: Mapping[str, str] = os.environ,
    echo: Echo | None = None,
) -> StepResult:
    """A workload's failure is a result. A fault of the store or the disk is raised, and leaves none.

    `echo` is given the log as it grows, on this thread.
    """
    store = open_store(request.store)
    if result := find_result(store, request.place):
        return result
    try:
        with TemporaryDirectory(prefix="branchwork-step-", ignore_cleanup_errors=True) as scratch:
            workspace = Workspace(store, request, Path(scratch), Log(request.workload.env, variables))
            began = time.monotonic()
            with launcher.launch(workspace) as running:
                fault = _watch(running, workspace, echo)
            if echo and (news := workspace.log.news(ended=True)):
                echo(news)
            result = save_result(store, request.place, workspace.collect(fault, time.monotonic() - began))
    except OSError as error:
        raise StoreError(f"{request.title} could not use its scratch folder: {error}") from error
    if request.step == "train":
        _tidy(store, request, result)
    return result


def _watch(running: Running, workspace: Workspace, echo: Echo | None) -> str | None:
    timeout = workspace.request.resources.timeout
    deadline = time.monotonic() + (seconds(timeout) if timeout else float("inf"))
    next_sync = 0.0
    while not running.wait(_TICK):
        if echo and (news := workspace.log.news()):
            echo(news)
        if (now := time.monotonic()) > deadline:
            return f"timed out after {timeout}"
        if now >= next_sync:
            with suppress(
                StoreError
            ):  # the work goes on through an outage; its result must wait for the store
                workspace.sync()
            next_sync = now + min(10 * (time.monotonic() - now), 60)  # large checkpoints are sent less often
    return running.fault


def _tidy(store: Store, request: StepRequest, result: StepResult) -> None:
    """Drop the periodic checkpoints, and what interrupted attempts left."""
    store.delete(request.place.resume)
    for attempt in store.folders(request.place.checkpoint):
        if attempt != result.folder:
            store.delete(f"{request.place.checkpoint}/{attempt}")
