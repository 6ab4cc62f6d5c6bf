"""Steps as Ray tasks. A task holds the reservation, and the workload runs as its child process."""

import os
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import OutOfMemoryError, RayError, RayTaskError

from branchwork.config.campaign import StepResources
from branchwork.errors import BranchworkError, UserError
from branchwork.runtime.environment import variables as set_variables
from branchwork.search.results import StepResult
from branchwork.steps.launch import ProcessLauncher
from branchwork.steps.remote import perform_in_bundle
from branchwork.steps.request import StepRequest
from branchwork.steps.runner import perform
from branchwork.tasks.executors.protocol import Cancelled, WorkerLost


@ray.remote(max_retries=0)
def _step(request: StepRequest, folder: Path | None, variables: Mapping[str, str]) -> StepResult:
    given = variables if folder else {**os.environ, **variables}
    # Ray's own variables stay out, so that a step which fans out starts a Ray of its own.
    own = {name: value for name, value in given.items() if not name.startswith("RAY_")}
    own["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "") if request.resources.gpus else ""
    with set_variables({name: value for name, value in own.items() if name.startswith("AWS_")}):
        if folder is None:
            return perform_in_bundle(request, own)
        return perform(request, ProcessLauncher(folder, own), own)


class RayExecutor:
    """Needs an open `ray_session`.

    On this host, steps run in `folder` with exactly `variables`. With no folder they run in their bundle,
    and `variables` are added to their node's.
    """

    def __init__(self, folder: Path | None, variables: Mapping[str, str]) -> None:
        self._folder, self._variables = folder, dict(variables)
        self._running: set[ray.ObjectRef[Any]] = set()
        self._cancelled, self._lock = False, threading.Lock()

    def capacity(self, resources: StepResources) -> int:
        asked = {"CPU": resources.cpus, "GPU": resources.gpus}
        total = sum(
            min(
                int(node["Resources"].get(kind, 0) / amount + 1e-9)
                for kind, amount in asked.items()
                if amount
            )
            for node in ray.nodes()
            if node["Alive"]
        )
        if not total:  # Ray would wait for ever
            raise UserError(
                f"no Ray node has {resources.cpus:g} CPUs and {resources.gpus:g} GPUs for one step"
            )
        return total

    def run(self, request: StepRequest) -> StepResult:
        with self._lock:
            if self._cancelled:
                raise Cancelled(request.title)
            placed = _step.options(num_cpus=request.resources.cpus, num_gpus=request.resources.gpus)
            task = placed.remote(request, self._folder, self._variables)
            self._running.add(task)
        try:
            result: StepResult = ray.get(task)
            return result
        except OutOfMemoryError:
            return StepResult(error=f"{request.step} was ended because its machine ran out of memory")
        except RayError as error:
            if self._cancelled:
                raise Cancelled(request.title) from None
            if not isinstance(error, RayTaskError):
                raise WorkerLost(str(error).splitlines()[0]) from None
            if isinstance(error.cause, BranchworkError):
                raise error.cause from None
            raise
        finally:
            with self._lock:
                self._running.discard(task)

    def cancel(self) -> None:
        with self._lock:
            self._cancelled = True
            for task in self._running:
                ray.cancel(task, force=True)
