"""One train or evaluate step as a flow, which is how the `pool` executor reaches another work pool."""

import os

from prefect import flow

from branchwork.config.settings import Settings
from branchwork.flows.runs import failing_plainly
from branchwork.steps.remote import forwarded_variables, load_request, perform_in_bundle
from branchwork.store import open_store
from branchwork.tasks.executors.docker.executor import open_docker
from branchwork.tasks.executors.pool import STEP_FLOW
from branchwork.tasks.executors.routing import log_to_run


@flow(name=STEP_FLOW, persist_result=False)
@failing_plainly
def step(store: str, request: str) -> None:
    """One train or evaluate step. Campaigns start these runs themselves.

    Args:
        store: s3://bucket/prefix.
        request: The key of the step's request in that store.
    """
    settings, opened = Settings.load(), open_store(store)
    asked = load_request(opened, request)
    if settings.docker_socket or asked.workload.image:  # a container of its own holds the step to its limits
        with open_docker(opened, settings, os.environ, log_to_run) as executor:
            executor.check(asked.workload, asked.resources)
            executor.run(asked)
    else:
        forwarded_variables(asked.workload.env, os.environ)
        hidden = {} if asked.resources.gpus else {"CUDA_VISIBLE_DEVICES": ""}
        perform_in_bundle(asked, {**os.environ, **hidden}, log_to_run)
