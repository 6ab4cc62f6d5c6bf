"""Propose: from the parents' checkpoints to a candidate that train then uses."""

from typing import Any

from prefect import State

from branchwork.campaign.executors import Executors
from branchwork.execution.request import StepRequest
from branchwork.store.results import StepResult
from branchwork.tasks.attempts import attempt, retried_task


@retried_task
def propose(executors: Executors, request: StepRequest) -> StepResult | State[Any]:
    return attempt(executors, request)
