"""Evaluate: from a checkpoint to one score an item."""

from branchwork.search.results import StepResult
from branchwork.steps.request import StepRequest
from branchwork.tasks.attempts import attempt, retried_task
from branchwork.tasks.executors.routing import Executors


@retried_task
def evaluate(executors: Executors, request: StepRequest, trained: StepResult | None = None) -> StepResult:
    """After `trained`, the result is the whole experiment's: its failure, or the time of both steps."""
    if trained is None:
        return attempt(executors, request)
    if trained.error:
        return trained
    result = attempt(executors, request)
    return result.replace(seconds=trained.seconds + result.seconds)
