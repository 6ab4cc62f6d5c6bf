"""Propose: from the parents' checkpoints to a candidate that train then uses."""

from typing import Any

from prefect import State

from branchwork.campaign.executors import Executors
from branchwork.execution.request import StageRequest
from branchwork.store.results import StageResult
from branchwork.tasks.attempts import attempt, retried_task


@retried_task
def propose(executors: Executors, request: StageRequest) -> StageResult | State[Any]:
    return attempt(executors, request)
