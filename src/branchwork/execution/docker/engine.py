"""Reaching the Docker engine, and telling its faults in words."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from logging import getLogger

import docker
from docker import auth
from docker.errors import APIError, DockerException, ImageNotFound, NotFound
from requests import RequestException
from urllib3.exceptions import HTTPError

from branchwork.errors import BranchworkError, UserError
from branchwork.execution.protocol import WorkerLost


class EngineDown(BranchworkError):
    """The engine has stopped, as when its host shuts down."""


def connect() -> docker.DockerClient:
    try:
        return docker.from_env(timeout=300, max_pool_size=64)
    except DockerException as error:
        cause = "refuses this user" if "PermissionError" in str(error) else "does not answer"
        raise UserError(
            f"the Docker engine {cause}; see that `docker info` works, and that DOCKER_HOST names its socket"
        ) from error


@contextmanager
def reaching_engine() -> Iterator[None]:
    """A container that has gone is worth another attempt. Any other fault of the engine stops the run."""
    try:
        yield
    except NotFound as error:
        if "No such container" in str(error.explanation):
            raise WorkerLost("its container was removed") from None
        raise BranchworkError(f"Docker refused: {error.explanation}") from None
    except APIError as error:
        raise BranchworkError(f"Docker refused: {error.explanation}") from None
    except (DockerException, RequestException, HTTPError) as error:
        raise EngineDown(f"the Docker engine stopped answering: {error}") from None


def is_local_only(image: str) -> bool:
    """Branchwork's image is built by its user, so under a bare name Docker Hub's would be a stranger's."""
    return "/" not in image


def provide_image(client: docker.DockerClient, image: str, *, pull: bool) -> None:
    with reaching_engine():
        with suppress(ImageNotFound):
            client.images.get(image)
            return
        if not pull:
            raise UserError(
                f"the image {image} is not on this Docker engine; build it from images/Dockerfile, "
                "or name another in BRANCHWORK_IMAGE (BRANCHWORK_GPU_IMAGE for steps with GPUs)"
            )
        getLogger(__name__).warning("pulling the image %s", image)
        try:  # a fault after the pull has begun comes as a line of its progress
            progress = client.api.pull(image, stream=True, decode=True, auth_config=_login_for(image))
            faults = [line["error"] for line in progress if "error" in line]
        except APIError as error:
            faults = [error.explanation]
        if faults:
            raise UserError(f"the image {image} is not here and cannot be pulled: {faults[0]}")


def _login_for(image: str) -> dict[str, str] | None:
    """From DOCKER_AUTH_CONFIG, which unlike ~/.docker/config.json can be forwarded to a container."""
    if not (config := os.environ.get("DOCKER_AUTH_CONFIG")):
        return None
    try:
        logins = auth.load_config(config_dict=json.loads(config))
    except (ValueError, TypeError, AttributeError, DockerException):
        raise UserError("DOCKER_AUTH_CONFIG must hold the JSON of a Docker config.json") from None
    login: dict[str, str] | None = logins.resolve_authconfig(auth.resolve_repository_name(image)[0])
    return login


def remove_labelled(client: docker.DockerClient, label: str) -> None:
    """`label` is KEY=VALUE."""
    for container in client.api.containers(all=True, filters={"label": label}):
        remove_container(client, container["Id"])


def remove_container(client: docker.DockerClient, id: str) -> None:
    with suppress(APIError):  # it has gone, or is going
        client.api.remove_container(id, force=True, v=True)
