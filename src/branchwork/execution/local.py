"""The `local` executor: steps are child processes of the driver, within this machine's CPUs and GPUs."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache

from branchwork.config.campaign import StepResources
from branchwork.errors import UserError
from branchwork.execution.gpus import choose_gpus
from branchwork.execution.launch import Launcher
from branchwork.execution.protocol import Cancelled
from branchwork.execution.request import StepRequest
from branchwork.execution.runner import Echo, perform
from branchwork.runtime.machine import available_cpus, gpu_devices
from branchwork.store import open_store
from branchwork.store.results import StepResult

_ROUNDING = 1e-9


class LocalExecutor:
    def __init__(
        self,
        launcher: Callable[[Mapping[str, str]], Launcher],
        variables: Mapping[str, str],
        echo: Echo | None = None,
    ) -> None:
        """`launcher` is given a step's variables: `variables`, and the GPUs that it may use."""
        self._launcher, self._variables, self._echo = launcher, variables, echo
        self._cpus, self._devices = available_cpus(), gpu_devices(variables)
        self._cpu_load, self._gpu_load = 0.0, defaultdict[str, float](float)
        self._cancelled, self._change = threading.Event(), threading.Condition()
        self._open_store = cache(open_store)  # a new S3 client costs more than a small step

    def capacity(self, resources: StepResources) -> int:
        needs = {"CPUs": (resources.cpus, self._cpus), "GPUs": (resources.gpus, len(self._devices))}
        for unit, (asked, there) in needs.items():
            if asked > there:
                raise UserError(f"a step asks for {asked:g} {unit}, and this machine has {there}")
        return min(int(there / asked + _ROUNDING) for asked, there in needs.values() if asked)

    def run(self, request: StepRequest) -> StepResult:
        with self._reserving(request) as devices:
            variables = {**self._variables, "CUDA_VISIBLE_DEVICES": ",".join(devices)}
            launcher, store = self._launcher(variables), self._open_store(request.store)
            return perform(request, launcher, variables, self._echo, self._cancelled, store)

    def cancel(self) -> None:
        with self._change:
            self._cancelled.set()
            self._change.notify_all()

    @contextmanager
    def _reserving(self, request: StepRequest) -> Iterator[list[str]]:
        """Wait until the step fits, and yield its GPUs."""
        asked = request.resources
        with self._change:
            while not self._cancelled.is_set() and (gpus := self._free_for(asked)) is None:
                self._change.wait()
            if self._cancelled.is_set():
                raise Cancelled(request.title)
            assert gpus is not None
            self._add_load(asked, gpus, +1)
        try:
            yield [self._devices[int(gpu)] for gpu in gpus]
        finally:
            with self._change:
                self._add_load(asked, gpus, -1)
                self._change.notify_all()

    def _free_for(self, asked: StepResources) -> list[str] | None:
        if self._cpu_load + asked.cpus > self._cpus + _ROUNDING:
            return None
        return choose_gpus(asked.gpus, len(self._devices), self._gpu_load) if asked.gpus else []

    def _add_load(self, asked: StepResources, gpus: list[str], sign: int) -> None:
        self._cpu_load += sign * asked.cpus
        for gpu in gpus:
            self._gpu_load[gpu] += sign * min(asked.gpus, 1)
