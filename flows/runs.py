"""How a deployment's run reads in the UI."""

import logging
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, cast
from uuid import UUID

from coolname.data import config as word_lists
from prefect import State, get_client
from prefect.artifacts import create_link_artifact
from prefect.exceptions import CrashedRun, FailedRun
from prefect.runtime import flow_run
from prefect.states import Completed, Crashed, Failed
from prefect.utilities.urls import url_for

from branchwork.errors import BranchworkError
from branchwork.execution.protocol import WorkerLost
from branchwork.runtime.outages import despite_outages
from branchwork.store.lease import AlreadyRunning

P = ParamSpec("P")


def failing_plainly(body: Callable[P, str | None]) -> Callable[P, State[None]]:
    """What `body` returns, or an error that names its cause, becomes the run's whole message."""

    @wraps(body)
    def run(*args: P.args, **kwargs: P.kwargs) -> State[None]:
        logging.getLogger("prefect.flow_runs").addFilter(_says_something_new)
        try:
            return Completed(message=body(*args, **kwargs))
        except WorkerLost as error:
            return Crashed(message=str(error))
        except AlreadyRunning as error:
            return Failed(message=f"{error}{_link_to(error.run)}")
        except BranchworkError as error:
            return Failed(message=str(error))

    return run


def name_this_run(name: str) -> None:
    """Replace the name that Prefect made up, and keep one that a person gave."""
    if _is_made_up(str(flow_run.name)):
        with get_client(sync_client=True) as client:
            despite_outages(lambda: client.set_flow_run_name(UUID(str(flow_run.id)), name))


def _is_made_up(name: str) -> bool:
    """Prefect does not record who named a run. Its own names are an adjective and an animal from coolname."""
    adjective, _, animal = name.partition("-")
    lists = cast(dict[str, dict[str, list[str]]], word_lists)
    return all(
        any(word in lists[part]["words"] for part in lists[kind]["lists"])
        for word, kind in ((adjective, "adj_any"), (animal, "subj"))
    )


def _link_to(run: str | None) -> str:
    """Publishes the link, which a message cannot hold, and returns the end of the message."""
    if not run or not (url := url_for("flow-run", obj_id=run)):
        return ""
    despite_outages(lambda: create_link_artifact(url, "The run that holds the campaign"))
    return f", in the run {url}"


def _says_something_new(record: logging.LogRecord) -> bool:
    """Prefect raises a state that a flow has returned, and logs its message again below a traceback."""
    return not (record.exc_info and isinstance(record.exc_info[1], FailedRun | CrashedRun))
