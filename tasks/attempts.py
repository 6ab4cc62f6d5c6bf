"""The retry rule that train and evaluate share."""

from typing import Any

from prefect import State, task
from prefect.cache_policies import NO_CACHE
from prefect.runtime import task_run

from branchwork.search.results import StepResult
from branchwork.steps.request import StepRequest
from branchwork.tasks.executors.protocol import WorkerLost
from branchwork.tasks.executors.routing import Executors

ATTEMPTS = 3


def _worker_was_lost(task: Any, task_run: Any, state: State[Any]) -> bool:
    return isinstance(state.data, WorkerLost)


retried_task = task(
    retries=ATTEMPTS - 1,
    retry_delay_seconds=[1, 4],
    retry_condition_fn=_worker_was_lost,
    task_run_name="{request.title}",
    cache_policy=NO_CACHE,  # the store is the cache
    persist_result=False,
)


def attempt(executors: Executors, request: StepRequest) -> StepResult:
    """A lost worker uses no budget, until the last loss fails the experiment."""
    try:
        return executors.run(request)
    except WorkerLost as error:
        if task_run.run_count < ATTEMPTS:
            raise
        return StepResult(error=f"{request.step} lost its worker {ATTEMPTS} times: {error}")
