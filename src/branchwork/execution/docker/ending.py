"""How a container ended."""

from typing import NamedTuple

from docker.models.containers import Container

from branchwork.config.campaign import StageResources
from branchwork.execution.docker.engine import reaching_engine
from branchwork.execution.protocol import WorkerLost


class Ending(NamedTuple):
    status: int
    out_of_memory: bool
    """Whether the kernel killed any of its processes for that."""


def await_end(container: Container) -> Ending:
    with reaching_engine():
        status = container.wait()["StatusCode"]
        container.reload()
    if container.status != "exited":
        raise WorkerLost("its container was removed")
    return Ending(status, container.attrs["State"]["OOMKilled"])


def out_of_memory(asked: StageResources) -> str:
    """Completes the sentence "train ..."."""
    return f"ran out of memory: its limit is {asked.memory or 'all that the machine has'}"
