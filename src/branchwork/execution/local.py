"""The `local` executor: stages are child processes of the driver, within this machine's CPUs and GPUs."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cache, partial
from logging import getLogger

from branchwork.config.campaign import StageResources
from branchwork.config.settings import Settings
from branchwork.errors import UserError
from branchwork.execution.function_workers import FunctionWorkers, pickled
from branchwork.execution.gpus import choose_gpus, claiming_gpus, stages_on_gpus
from branchwork.execution.launch import Launcher, ProcessLauncher
from branchwork.execution.live import LiveStages
from branchwork.execution.protocol import Cancelled, Capabilities, Echo, ExecutorContext
from branchwork.execution.request import StageRequest
from branchwork.execution.worker import perform
from branchwork.runtime.forks import ForkServers
from branchwork.runtime.machine import available_cpus, gpu_devices
from branchwork.store import Store, open_store
from branchwork.store.requests import CachingStore, is_remote
from branchwork.store.results import StageResult

_ROUNDING = 1e-9
_QUIET_WAIT_SECONDS = 2


class LocalExecutor:
    capabilities = Capabilities(local=True, functions=True)

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    @contextmanager
    def open(self, context: ExecutorContext) -> Iterator["LocalWorkers"]:
        with ExitStack() as stack:
            launcher: Callable[[Mapping[str, str]], Launcher]
            if context.function:
                code, warm = pickled(context.function), self._settings.warm_start
                launcher = stack.enter_context(FunctionWorkers(code, context.folder, warm=warm)).launcher
            else:
                servers = stack.enter_context(ForkServers()) if self._settings.warm_start else None
                launcher = partial(ProcessLauncher, context.folder, servers=servers)
            yield LocalWorkers(launcher, context.variables, context.echo, context.live)


class LocalWorkers:
    def __init__(
        self,
        launcher: Callable[[Mapping[str, str]], Launcher],
        variables: Mapping[str, str],
        echo: Echo | None = None,
        live: LiveStages | None = None,
    ) -> None:
        """`launcher` is given a stage's variables: `variables`, and the GPUs that it may use."""
        self._launcher, self._variables, self._echo, self._live = launcher, variables, echo, live
        self._cpus, self._devices = available_cpus(), gpu_devices(variables)
        self._cpu_load, self._gpu_load = 0.0, defaultdict[str, float](float)
        self._cancelled, self._change = threading.Event(), threading.Condition()
        self._open_store = cache(_open_with_cache)  # a new S3 client costs more than a small stage
        self._has_told_of_waiting = False

    def capacity(self, resources: StageResources) -> int:
        needs = {"CPUs": (resources.cpus, self._cpus), "GPUs": (resources.gpus, len(self._devices))}
        for unit, (asked, there) in needs.items():
            if asked > there:
                raise UserError(f"a stage asks for {asked:g} {unit}, and this machine has {there}")
        fit = int(self._cpus / resources.cpus + _ROUNDING)
        return min(fit, stages_on_gpus(resources.gpus, len(self._devices))) if resources.gpus else fit

    def run(self, request: StageRequest) -> StageResult:
        stoppable = request.experiment if request.stoppable else None
        attaching = self._live.attach(request.place, stoppable) if self._live else nullcontext()
        with attaching as live, self._reserving(request), self._claiming(request) as variables:
            launcher, store = self._launcher(variables), self._open_store(request.store)
            return perform(request, launcher, variables, self._echo, self._cancelled, store, live)

    def cancel(self) -> None:
        with self._change:
            self._cancelled.set()
            self._change.notify_all()

    def _claiming(self, request: StageRequest) -> AbstractContextManager[dict[str, str]]:
        """Wait for GPUs that no other campaign holds, and yield the stage's variables."""
        began = time.monotonic()

        def tell() -> None:
            if not self._has_told_of_waiting and time.monotonic() - began > _QUIET_WAIT_SECONDS:
                self._has_told_of_waiting = True
                getLogger(__name__).warning("another campaign of yours uses the GPUs, so the two take turns")

        return claiming_gpus(request.resources.gpus, self._variables, self._cancelled, tell)

    @contextmanager
    def _reserving(self, request: StageRequest) -> Iterator[None]:
        """Wait until the stage fits beside the others of this campaign."""
        asked = request.resources
        with self._change:
            while not self._cancelled.is_set() and (gpus := self._free_for(asked)) is None:
                self._change.wait()
            if self._cancelled.is_set():
                raise Cancelled(request.title)
            assert gpus is not None
            self._add_load(asked, gpus, +1)
        try:
            yield
        finally:
            with self._change:
                self._add_load(asked, gpus, -1)
                self._change.notify_all()

    def _free_for(self, asked: StageResources) -> list[str] | None:
        if self._cpu_load + asked.cpus > self._cpus + _ROUNDING:
            return None
        return choose_gpus(asked.gpus, len(self._devices), self._gpu_load) if asked.gpus else []

    def _add_load(self, asked: StageResources, gpus: list[str], sign: int) -> None:
        self._cpu_load += sign * asked.cpus
        for gpu in gpus:
            self._gpu_load[gpu] += sign * min(asked.gpus, 1)


def _open_with_cache(url: str) -> Store:
    store = open_store(url)
    return CachingStore(store) if is_remote(store) else store
