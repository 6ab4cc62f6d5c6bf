"""Removes a driver's containers when the driver dies, however it dies.

    python -m branchwork.execution.docker.reaper LABEL

The driver holds the other end of the reaper's standard input, so its death closes it.
"""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager

import docker

from branchwork.config.settings import Settings
from branchwork.execution.docker.engine import (
    connect,
    reaching_engine,
    remove_container,
    remove_labelled,
)

_MODULE = "branchwork.execution.docker.reaper"


def reaping(client: docker.DockerClient, label: str, settings: Settings) -> AbstractContextManager[None]:
    """A child process would die with the driver's container, so there the reaper is a container too."""
    if settings.docker_socket:
        return _in_container(client, label, settings.image, settings.docker_socket)
    return _in_process(label)


@contextmanager
def _in_process(label: str) -> Iterator[None]:
    with subprocess.Popen(
        [sys.executable, "-P", "-m", _MODULE, label],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ):
        yield


@contextmanager
def _in_container(client: docker.DockerClient, label: str, image: str, socket: str) -> Iterator[None]:
    with reaching_engine():
        container = client.containers.create(
            image,
            entrypoint=["python", "-P", "-m", _MODULE, label],
            name=f"branchwork-reaper-{label.rpartition('=')[2]}",
            stdin_open=True,
            auto_remove=True,
            network_mode="none",
            volumes=[f"{socket}:/var/run/docker.sock"],
            user=os.getuid(),
            group_add=[*os.getgroups()],
        )
    try:
        with reaching_engine():
            lifeline = container.attach_socket(params={"stdin": 1, "stream": 1})
            container.start()
        with closing(lifeline):
            yield
    finally:
        with reaching_engine():
            remove_container(client, str(container.id))


if __name__ == "__main__":
    sys.stdin.buffer.read()
    remove_labelled(connect(), sys.argv[1])
