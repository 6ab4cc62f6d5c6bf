"""The containers of one driver: made within their limits, and always removed."""

import random
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from logging import getLogger
from typing import Any
from uuid import uuid4

import docker
from docker.models.containers import Container
from docker.types import DeviceRequest, LogConfig

from branchwork.config.settings import Settings
from branchwork.config.units import size_in_bytes
from branchwork.execution.docker.engine import reaching_engine, remove_container, remove_labelled
from branchwork.execution.gpus import choose_gpus
from branchwork.execution.protocol import Cancelled, campaign_tag
from branchwork.execution.request import StageRequest

CAMPAIGN_LABEL, STEP_LABEL = "branchwork.campaign", "branchwork.step"
_DRIVER_LABEL, _GPUS_LABEL, _SHARE_LABEL = "branchwork.driver", "branchwork.gpus", "branchwork.gpu-share"
_JITTER = random.SystemRandom()
"""Two drivers that gave way to each other must not try again together."""


class Fleet:
    def __init__(self, client: docker.DockerClient, settings: Settings) -> None:
        self._client, self._settings, self._id = client, settings, uuid4().hex[:12]
        self._creating = threading.Lock()
        self.disbanded = threading.Event()
        with reaching_engine():
            self.host: dict[str, Any] = client.info()
        if not (self.host["CpuCfsQuota"] and self.host["MemoryLimit"]):
            getLogger(__name__).warning(
                "this Docker engine lacks the cgroups to enforce every limit of a step"
            )

    @property
    def label(self) -> str:
        return f"{_DRIVER_LABEL}={self._id}"

    @contextmanager
    def container(self, request: StageRequest, image: str, **options: Any) -> Iterator[Container]:
        """Created and not yet started, once the GPUs that the stage needs are free."""
        while not (container := self._create(request, image, options)):
            self.disbanded.wait(_JITTER.uniform(0.5, 1.5))
        try:
            yield container
        finally:
            with reaching_engine():
                remove_container(self._client, str(container.id))

    def disband(self) -> None:
        """Remove every container, and make no more."""
        with self._creating, reaching_engine():
            self.disbanded.set()
            remove_labelled(self._client, self.label)

    def _create(self, request: StageRequest, image: str, options: dict[str, Any]) -> Container | None:
        asked = request.resources
        memory = size_in_bytes(asked.memory) if asked.memory else None
        with self._creating, reaching_engine():
            if self.disbanded.is_set():
                raise Cancelled(request.title)
            gpus = choose_gpus(asked.gpus, self._settings.docker_gpus, self._gpu_load()) if asked.gpus else []
            if gpus is None:
                return None
            labels = {
                _DRIVER_LABEL: self._id,
                CAMPAIGN_LABEL: campaign_tag(request.store, request.campaign),
                STEP_LABEL: request.title,
            }
            if gpus:
                labels |= {_GPUS_LABEL: ",".join(gpus), _SHARE_LABEL: str(min(asked.gpus, 1))}
            container = self._client.containers.create(
                image,
                name=f"branchwork-{request.title.replace(' ', '-')}-{uuid4().hex[:6]}",
                labels=labels,
                nano_cpus=round(asked.cpus * 1e9) if self.host["CpuCfsQuota"] else None,
                mem_limit=memory,
                memswap_limit=memory,
                # As much as Linux gives a host. Docker's 64 MB is too little for Ray and for torch's loaders.
                shm_size=max(self.host["MemTotal"] // 2, 2**31),
                device_requests=[DeviceRequest(device_ids=gpus, capabilities=[["gpu"]])] if gpus else [],
                log_config=LogConfig(type="json-file", config={"max-size": "10m"}),
                **options,
            )
            # The container is the claim. Of two drivers that chose one GPU, the later to look sees both.
            load = self._gpu_load() if gpus else {}
            if any(load[gpu] > 1 + 1e-9 for gpu in gpus):
                remove_container(self._client, str(container.id))
                return None
            return container

    def _gpu_load(self) -> dict[str, float]:
        """Read from the engine, since other drivers share its GPUs."""
        load: dict[str, float] = defaultdict(float)
        holding = {"label": _GPUS_LABEL, "status": ["created", "running", "paused"]}
        for container in self._client.api.containers(all=True, filters=holding):
            for gpu in container["Labels"][_GPUS_LABEL].split(","):
                load[gpu] += float(container["Labels"][_SHARE_LABEL])
        return load
