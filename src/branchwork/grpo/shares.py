"""How a stage's CPUs and GPUs are divided among its rollout workers. Nothing here imports torch or Ray."""

import math
import os


def worker_count(workers: int | None, gpus: float) -> int:
    """One for each GPU, unless the recipe says otherwise."""
    return workers or max(1, math.ceil(gpus))


def worker_share(count: int, *, cpus: float, gpus: float) -> dict[str, float]:
    """What each worker asks of Ray, which takes whole numbers or fractions of one device."""

    def share(reserved: float) -> float:
        devices = int(reserved)
        if not devices:
            return math.floor(100 * reserved / count) / 100
        return devices // count or math.floor(100 / math.ceil(count / devices)) / 100

    return {"cpus": share(cpus), "gpus": min(1, share(gpus))}


def cluster_address(workers: int | None, gpus: float) -> str | None:
    """The cluster that the workers spread over, if there are several of them and one is named."""
    return (os.environ.get("BRANCHWORK_RAY_ADDRESS") or None) if worker_count(workers, gpus) > 1 else None
