"""Evaluate: from a checkpoint to one score an item."""

from typing import Any

from prefect import State

from branchwork.campaign.executors import Executors
from branchwork.execution.request import StageRequest
from branchwork.store.results import StageResult
from branchwork.tasks.attempts import attempt, retried_task


@retried_task
def evaluate(executors: Executors, request: StageRequest) -> StageResult | State[Any]:
    return attempt(executors, request)
