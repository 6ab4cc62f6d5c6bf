"""What a campaign asks of a place to run steps."""

import hashlib
from typing import Protocol

from branchwork.config.campaign import StepResources
from branchwork.errors import BranchworkError
from branchwork.execution.request import StepRequest
from branchwork.store.results import StepResult


class WorkerLost(BranchworkError):
    """The machinery failed, not the workload, so the step is worth another attempt."""


class Cancelled(BranchworkError):
    """The run is stopping. The step has no result, and runs again when the campaign is resumed."""


class Executor(Protocol):
    """Called from many threads at once."""

    def capacity(self, resources: StepResources) -> int:
        """How many such steps fit at once. Refuses one that never could."""

    def run(self, request: StepRequest) -> StepResult:
        """Do the step. Raises `WorkerLost`, or any other `BranchworkError` to stop the run."""

    def cancel(self) -> None:
        """End every step that is running, and start no more: each `run` raises `Cancelled`."""


def campaign_tag(store: str, campaign: str) -> str:
    """Marks a campaign's containers and runs. Two stores may hold campaigns of one name."""
    return f"{campaign}-{hashlib.sha256(store.encode()).hexdigest()[:8]}"
