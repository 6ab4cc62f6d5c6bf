"""Opening the executors that the settings name, and sending each step to its own."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from branchwork.config.campaign import Campaign
from branchwork.config.settings import STEPS, ExecutorName, StepName
from branchwork.driving.job import Job
from branchwork.errors import UserError
from branchwork.runtime.cluster import ray_session
from branchwork.search.results import StepResult, find_result
from branchwork.steps.request import StepRequest
from branchwork.store import Store
from branchwork.tasks.executors.protocol import Executor


class Executors:
    def __init__(self, store: Store, by_step: dict[StepName, Executor]) -> None:
        self._store, self._by_step = store, by_step

    def slots(self, campaign: Campaign) -> int:
        """How many experiments to keep in flight."""
        fits = {step: self._by_step[step].capacity(getattr(campaign.resources, step)) for step in STEPS}
        return campaign.search.parallel or fits["train"]

    def run(self, request: StepRequest) -> StepResult:
        """A step whose result is in the store is not run again."""
        return find_result(self._store, request.place) or self._by_step[request.step].run(request)

    def cancel(self) -> None:
        for executor in set(self._by_step.values()):
            executor.cancel()


@contextmanager
def open_executors(job: Job) -> Iterator[Executors]:
    resources = job.campaign.resources
    names = {step: job.settings.executor_for(step, getattr(resources, step).gpus) for step in STEPS}
    with ExitStack() as stack:
        opened = {name: _open(name, job, stack) for name in set(names.values())}
        yield Executors(job.store, {step: opened[name] for step, name in names.items()})


def _open(name: ExecutorName, job: Job, stack: ExitStack) -> Executor:
    if name != "ray":
        raise UserError(f"the {name} executor is not available")
    stack.enter_context(ray_session(job.settings.ray_address))
    from branchwork.tasks.executors.ray import RayExecutor  # after the session has configured Ray

    return RayExecutor(job.folder, job.variables)
