"""A step away from its driver: the request and the code come from the store, the variables beside them."""

import os
from collections.abc import Iterable, Mapping

from pydantic import ValidationError

from branchwork.errors import StoreError, UserError
from branchwork.search.results import StepResult
from branchwork.steps.bundle import unpacked_bundle
from branchwork.steps.launch import ProcessLauncher
from branchwork.steps.request import StepRequest
from branchwork.steps.runner import Echo, perform
from branchwork.store import Store, open_store

STORE_VARIABLES = (
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AWS_ENDPOINT_URL",
    "AWS_ENDPOINT_URL_S3",
    "AWS_DEFAULT_REGION",
    "AWS_EC2_METADATA_DISABLED",
)
"""Those of AWS's variables that mean the same on another machine; the rest name files."""


def store_variables(variables: Mapping[str, str]) -> dict[str, str]:
    return {name: variables[name] for name in STORE_VARIABLES if variables.get(name)}


def forwarded_variables(names: Iterable[str], variables: Mapping[str, str]) -> dict[str, str]:
    """The values of `workload.env`. A work pool gives an empty one for what its worker lacks."""
    if missing := [name for name in names if not variables.get(name)]:
        raise UserError(
            f"workload.env: {', '.join(missing)} must be set where the campaign runs; "
            "on a work pool, set it for the worker and name it in `branchwork init --forward`"
        )
    return {name: variables[name] for name in names}


def save_request(store: Store, request: StepRequest) -> None:
    store.put(request.place.request, request.model_dump_json().encode())


def load_request(store: Store, key: str) -> StepRequest:
    if (content := store.get(key)) is None:
        raise StoreError(
            f"the request {store.url}/{key} is missing; a store that several machines share must be on S3"
        )
    try:
        return StepRequest.model_validate_json(content)
    except ValidationError:
        raise StoreError(
            f"the request {store.url}/{key} is damaged, or from a newer Branchwork than the one here"
        ) from None


def perform_in_bundle(
    request: StepRequest, variables: Mapping[str, str] = os.environ, echo: Echo | None = None
) -> StepResult:
    """Do the step as a process of this machine, in a copy of the campaign's folder."""
    assert request.bundle is not None
    with unpacked_bundle(open_store(request.store), request.bundle) as folder:
        return perform(request, ProcessLauncher(folder, variables), variables, echo)
