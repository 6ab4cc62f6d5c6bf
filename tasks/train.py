"""Train: from the parents' checkpoints to a new one."""

from branchwork.search.results import StepResult
from branchwork.steps.request import StepRequest
from branchwork.tasks.attempts import attempt, retried_task
from branchwork.tasks.executors.routing import Executors


@retried_task
def train(executors: Executors, request: StepRequest) -> StepResult:
    return attempt(executors, request)
