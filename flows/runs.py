"""How a deployment's run reads in the UI."""

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec
from uuid import UUID

from prefect import State, get_client
from prefect.runtime import flow_run
from prefect.states import Completed, Crashed, Failed

from branchwork.errors import BranchworkError
from branchwork.tasks.executors.protocol import WorkerLost

P = ParamSpec("P")


def failing_plainly(body: Callable[P, None]) -> Callable[P, State[None]]:
    """An error that names its cause becomes the run's whole message, which a campaign reads of its steps."""

    @wraps(body)
    def run(*args: P.args, **kwargs: P.kwargs) -> State[None]:
        try:
            body(*args, **kwargs)
        except WorkerLost as error:
            return Crashed(message=str(error))
        except BranchworkError as error:
            return Failed(message=str(error))
        return Completed()

    return run


def name_this_run(name: str) -> None:
    """For a name that is not among the parameters."""
    with get_client(sync_client=True) as client:
        client.set_flow_run_name(UUID(str(flow_run.id)), name)
