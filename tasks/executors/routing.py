"""Opening the executors that the settings name, and sending each step to its own."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from logging import getLogger
from pathlib import Path

from prefect import get_run_logger

from branchwork.config.campaign import Campaign
from branchwork.config.settings import STEPS, ExecutorName, StepName
from branchwork.driving.job import Job
from branchwork.runtime.cluster import ray_session
from branchwork.search.results import StepResult, find_result
from branchwork.steps.bundle import save_bundle
from branchwork.steps.remote import forwarded_variables, save_request, store_variables
from branchwork.steps.request import StepRequest
from branchwork.store import Store
from branchwork.tasks.executors.protocol import Executor


class Executors:
    def __init__(self, store: Store, by_step: dict[StepName, Executor], bundle: str | None = None) -> None:
        self._store, self._by_step, self._bundle = store, by_step, bundle

    def slots(self, campaign: Campaign) -> int:
        """How many experiments to keep in flight."""
        fits = {step: self._by_step[step].capacity(getattr(campaign.resources, step)) for step in STEPS}
        slots = campaign.search.parallel or fits["train"]
        if slots > fits["train"]:
            message = "search.parallel is %d, but resources.train leaves room for %d, so the others will wait"
            getLogger(__name__).warning(message, slots, fits["train"])
        return slots

    def run(self, request: StepRequest) -> StepResult:
        """A step whose result is in the store is not run again."""
        if result := find_result(self._store, request.place):
            return result
        if self._bundle:
            request = request.replace(bundle=self._bundle)
            save_request(self._store, request)
        return self._by_step[request.step].run(request)

    def cancel(self) -> None:
        with ExitStack() as stack:  # each one, even if another fails
            for executor in set(self._by_step.values()):
                stack.callback(executor.cancel)


@contextmanager
def open_executors(job: Job) -> Iterator[Executors]:
    steps_by_place: dict[tuple[ExecutorName, str], list[StepName]] = {}
    for step in STEPS:
        gpus = getattr(job.campaign.resources, step).gpus
        name = job.settings.executor_for(step, gpus)
        place = (name, job.settings.pool_for(step, gpus) if name == "pool" else "")
        steps_by_place.setdefault(place, []).append(step)
    on_this_host = not job.settings.ray_address and all(name == "ray" for name, _ in steps_by_place)
    bundle = None if on_this_host else _bundle(job)
    with ExitStack() as stack:
        by_step: dict[StepName, Executor] = {}
        for (name, pool), steps in steps_by_place.items():
            if name == "ray":
                executor = _open_ray(job, stack)
            else:
                executor = _open_pool(job, pool) if name == "pool" else _open_docker(job, steps, stack)
            by_step |= dict.fromkeys(steps, executor)
        yield Executors(job.store, by_step, bundle)


def log_to_run(text: str) -> None:
    """What a step printed, into the log of the task or flow on this thread."""
    get_run_logger().info("%s", text)


def _bundle(job: Job) -> str:
    data = job.campaign.data
    places = [data.path or data.split_dir or ""] if data else []
    leave_out = [job.folder / Path(place).expanduser() for place in (*places, job.store.url)]
    return save_bundle(job.store, job.folder, leave_out=leave_out, limit=job.settings.bundle_limit)


def _open_ray(job: Job, stack: ExitStack) -> Executor:
    stack.enter_context(ray_session(job.settings.ray_address))
    from branchwork.tasks.executors.ray import RayExecutor  # after the session has configured Ray

    if not job.settings.ray_address:
        return RayExecutor(job.folder, job.variables)
    forwarded = forwarded_variables(job.campaign.workload.env, job.variables)
    return RayExecutor(None, store_variables(job.variables) | forwarded)


def _open_docker(job: Job, steps: list[StepName], stack: ExitStack) -> Executor:
    from branchwork.tasks.executors.docker.executor import open_docker

    executor = stack.enter_context(open_docker(job.store, job.settings, job.variables, log_to_run))
    executor.sweep(job.campaign.name)
    for step in steps:
        executor.check(job.campaign.workload, getattr(job.campaign.resources, step))
    return executor


def _open_pool(job: Job, pool: str) -> Executor:
    from branchwork.tasks.executors.pool import PoolExecutor

    return PoolExecutor(pool, job.store, job.campaign.name)
