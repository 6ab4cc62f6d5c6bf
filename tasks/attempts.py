"""The retry rule that every stage shares."""

from typing import Any

from prefect import State, task
from prefect.cache_policies import NO_CACHE
from prefect.runtime import task_run
from prefect.states import Failed

from branchwork.campaign.executors import ATTEMPTS, RETRY_SECONDS, Executors, after_the_last_attempt
from branchwork.execution.protocol import WorkerLost
from branchwork.execution.request import StageRequest
from branchwork.store.results import StageResult


def _worker_was_lost(task: Any, task_run: Any, state: State[Any]) -> bool:
    return isinstance(state.data, WorkerLost)


retried_task = task(
    retries=ATTEMPTS - 1,
    retry_delay_seconds=list(RETRY_SECONDS),
    retry_condition_fn=_worker_was_lost,
    task_run_name="{request.title}",
    cache_policy=NO_CACHE,  # the store is the cache
    persist_result=False,
)


class StepFailed(Exception):
    """Carries a workload's failure, which is a result to the campaign, out of a task that shows as failed."""

    def __init__(self, result: StageResult) -> None:
        super().__init__(result)
        self.result = result


def attempt(executors: Executors, request: StageRequest) -> StageResult | State[Any]:
    """A lost worker uses no budget, until the last loss fails the experiment."""
    try:
        result = executors.run(request)
    except WorkerLost as error:
        if task_run.run_count < ATTEMPTS:
            raise
        result = after_the_last_attempt(request, error)
    if result.error and not result.stopped:
        return Failed(message=result.error, data=StepFailed(result))
    return result
