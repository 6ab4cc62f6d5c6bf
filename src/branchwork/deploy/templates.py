"""What a work pool gives each run: the image, the settings, and the way to its worker's secrets."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from prefect.workers.process import ProcessWorker
from prefect_docker.worker import DockerWorker

from branchwork.config.settings import GPU_POOL, Settings
from branchwork.errors import UserError
from branchwork.steps.remote import store_variables
from branchwork.tasks.executors.docker.engine import is_local_only

Template = dict[str, Any]

_SOCKET = "/var/run/docker.sock"


def process_template(settings: Settings) -> Template:
    """Runs are children of the worker, and have its variables."""
    return _with_defaults(ProcessWorker.get_default_base_job_template(), env=_settings_variables(settings))


def docker_template(settings: Settings, image: str, forward: Sequence[str]) -> Template:
    """Each run is a container that starts its steps' containers beside it, through the engine's socket."""
    socket = _engine_socket(os.environ)
    inside = {"executor": "docker", **settings.model_dump(exclude_unset=True)}
    inside |= {"image": image, "docker_socket": settings.docker_socket or str(socket)}
    # The worker fills these in as it starts a run, so that their values never reach Prefect's server.
    secrets = {name: f"{{{{ ${name} }}}}" for name in (*store_variables(os.environ), *forward)}
    network = settings.docker_network
    return _with_defaults(
        DockerWorker.get_default_base_job_template(),
        image=image,
        image_pull_policy="Never" if is_local_only(image) else "IfNotPresent",
        env=_settings_variables(Settings(**inside)) | secrets | {"PREFECT_HOME": "/tmp/prefect"},
        volumes=[f"{inside['docker_socket']}:{_SOCKET}", *settings.mounts],
        network_mode=network,
        auto_remove=True,
        # Docker Desktop shows the socket to containers as root's.
        container_create_kwargs={"group_add": sorted({0, socket.stat().st_gid}), "shm_size": "2g"},
    )


def _settings_variables(settings: Settings) -> dict[str, str]:
    """Those that were set, so that the others follow the image's defaults."""
    values = {"gpu_pool": GPU_POOL} | settings.model_dump(
        exclude_unset=True, exclude_none=True, exclude={"cache"}
    )
    return {"PREFECT_LOGGING_EXTRA_LOGGERS": "branchwork"} | {
        f"BRANCHWORK_{name}".upper(): ",".join(value) if isinstance(value, tuple) else str(value)
        for name, value in values.items()
    }


def _engine_socket(variables: Mapping[str, str]) -> Path:
    host = variables.get("DOCKER_HOST") or f"unix://{_SOCKET}"
    if not (socket := Path(host.removeprefix("unix://"))).is_socket():
        raise UserError(
            f"there is no Docker socket at {host}; run this where a worker will run, "
            "or pass --type process for pools without containers"
        )
    return socket


def _with_defaults(template: Template, **defaults: object) -> Template:
    for name, value in defaults.items():
        if value is not None:
            template["variables"]["properties"][name]["default"] = value
    return template
