"""Opening the executors that the settings name, and sending each step to its own."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from logging import getLogger
from pathlib import Path

from branchwork.campaign.data_dirs import DataDirs
from branchwork.campaign.prepare import Setup, not_code
from branchwork.config.campaign import Campaign
from branchwork.config.settings import ExecutorName, StepName, runs_here
from branchwork.errors import UserError
from branchwork.execution.bundle import save_bundle, unpacked_bundle
from branchwork.execution.launch import ProcessLauncher
from branchwork.execution.local import LocalExecutor
from branchwork.execution.protocol import Executor
from branchwork.execution.remote import (
    forwarded_variables,
    naming_an_old_worker,
    save_request,
    store_variables,
)
from branchwork.execution.request import StepRequest, stored_answer
from branchwork.execution.runner import Echo
from branchwork.runtime.forks import ForkServers
from branchwork.store import Store
from branchwork.store.results import StepResult
from branchwork.workloads.grpo import split_training

ATTEMPTS = 3
"""A step whose worker is lost uses no budget, until the last of these attempts fails the experiment."""
RETRY_SECONDS = (1, 4)


class Executors:
    def __init__(
        self,
        store: Store,
        by_step: dict[StepName, Executor],
        bundle: str | None = None,
        data: DataDirs | None = None,
    ) -> None:
        self._data = data
        self._store, self._by_step, self._bundle = store, by_step, bundle

    def slots(self, campaign: Campaign) -> int:
        """How many experiments to keep in flight."""
        fits = {}
        for step, each in self._by_step.items():
            parts, resources = 1, getattr(campaign.resources, step)
            if step == "train" and getattr(each, "on_a_cluster", False):
                parts, resources = split_training(campaign.workload, {}, resources)
            fits[step] = max(1, each.capacity(resources) // parts)
        slots = campaign.search.parallel or fits["train"]
        if slots > fits["train"]:
            message = "search.parallel is %d, but resources.train leaves room for %d, so the others will wait"
            getLogger(__name__).warning(message, slots, fits["train"])
        return slots

    def run(self, request: StepRequest) -> StepResult:
        """A step whose result is in the store is not run again."""
        if result := stored_answer(self._store, request):
            return result
        request = self._data.add_to(request) if self._data else request
        if self._bundle:
            request = request.replace(bundle=self._bundle)
            save_request(self._store, request)
        with naming_an_old_worker():
            return self._by_step[request.step].run(request)

    def stop(self, request: StepRequest) -> None:
        """Ask one step to end. Its worker looks for this twice a second, wherever it runs."""
        self._store.put(request.place.stop, b"")

    def cancel(self) -> None:
        with ExitStack() as stack:  # each one, even if another fails
            for executor in set(self._by_step.values()):
                stack.callback(executor.cancel)


def after_the_last_attempt(request: StepRequest, error: Exception) -> StepResult:
    """The failure of a step that has lost its worker at every attempt."""
    return StepResult(error=f"{request.step} lost its worker {ATTEMPTS} times: {error}")


@contextmanager
def open_executors(setup: Setup, echo: Echo | None = None, *, keep_code: bool = False) -> Iterator[Executors]:
    """`echo` is given what steps print, on the thread that called `run`.

    With `keep_code`, the campaign's folder is stored for reruns, even if no step needs a copy.
    """
    steps_by_place: dict[tuple[ExecutorName, str], list[StepName]] = {}
    needs_bundle = False
    for step in dict.fromkeys((*setup.steps, "evaluate") if setup.final_test != "none" else setup.steps):
        gpus = getattr(setup.campaign.resources, step).gpus
        name = setup.settings.executor_for(step, gpus)
        place = (name, setup.settings.pool_for(step, gpus) if name == "pool" else "")
        steps_by_place.setdefault(place, []).append(step)
        needs_bundle |= not runs_here(setup.settings, step, gpus)
    bundle = _bundle(setup) if needs_bundle or setup.inputs is not None else None
    if keep_code and not bundle:
        try:
            bundle = _bundle(setup)
        except UserError as error:
            getLogger(__name__).warning("a rerun will need the campaign's file, since %s", error)
    with ExitStack() as stack:
        folder = setup.folder
        if bundle and setup.inputs is not None:
            folder = stack.enter_context(unpacked_bundle(setup.store, bundle))
            _warn_of_files_not_copied(setup, folder)
        by_step: dict[StepName, Executor] = {}
        for (name, pool), steps in steps_by_place.items():
            executor: Executor
            match name:
                case "local":
                    executor = _open_local(setup, folder, stack, echo)
                case "ray":
                    executor = _open_ray(setup, folder, stack, echo)
                case "docker":
                    executor = _open_docker(setup, steps, stack, echo or (lambda text: None))
                case "pool":
                    executor = _open_pool(setup, pool)
            by_step |= dict.fromkeys(steps, executor)
        yield Executors(setup.store, by_step, bundle, DataDirs(setup, steps_run_here=not needs_bundle))


def _bundle(setup: Setup) -> str:
    return save_bundle(
        setup.store, setup.folder, leave_out=_left_out(setup), limit=setup.settings.bundle_limit
    )


def _left_out(setup: Setup) -> list[Path]:
    return [*not_code(setup.campaign, setup.folder, setup.store), *(setup.inputs or {}).values()]


def _warn_of_files_not_copied(setup: Setup, copy: Path) -> None:
    """A data folder is often in .gitignore, and the script's own error would not say why it is missing."""
    absent = [
        path.name
        for path in sorted(setup.folder.iterdir())
        if not (copy / path.name).exists()
        and not path.name.startswith((".", "__"))
        and not any(other.is_relative_to(path) for other in _left_out(setup))
        and not (path.is_dir() and ((path / "pyvenv.cfg").exists() or not any(path.iterdir())))
    ]
    if absent:
        message = (
            "the script's folder lacks %s, which .gitignore lists; name under `inputs` any that it reads"
        )
        getLogger(__name__).warning(message, ", ".join(absent[:10]))


def _open_local(setup: Setup, folder: Path, stack: ExitStack, echo: Echo | None) -> Executor:
    if setup.function:
        from branchwork.execution.function_workers import FunctionWorkers

        workers = stack.enter_context(FunctionWorkers(setup.function, folder))
        return LocalExecutor(workers.launcher, setup.variables, echo)
    servers = stack.enter_context(ForkServers()) if setup.settings.warm_start else None
    return LocalExecutor(partial(ProcessLauncher, folder, servers=servers), setup.variables, echo)


def _open_ray(setup: Setup, folder: Path, stack: ExitStack, echo: Echo | None) -> Executor:
    from branchwork.runtime.cluster import ray_session

    stack.enter_context(ray_session(setup.settings.ray_address))
    from branchwork.execution.ray import RayExecutor  # after the session has configured Ray

    if not setup.settings.ray_address:
        return RayExecutor(folder, setup.variables, echo, warm=setup.settings.warm_start)
    forwarded = forwarded_variables(setup.with_model_variables(setup.campaign.workload).env, setup.variables)
    return RayExecutor(None, store_variables(setup.variables) | forwarded, echo)


def _open_docker(setup: Setup, steps: list[StepName], stack: ExitStack, echo: Echo) -> Executor:
    from branchwork.execution.docker.executor import open_docker

    executor = stack.enter_context(open_docker(setup.store, setup.settings, setup.variables, echo))
    executor.sweep(setup.campaign.name)
    for step in steps:
        executor.check(setup.campaign.workload, getattr(setup.campaign.resources, step))
    return executor


def _open_pool(setup: Setup, pool: str) -> Executor:
    from branchwork.execution.pool import PoolExecutor

    return PoolExecutor(pool, setup.store, setup.campaign.name)
