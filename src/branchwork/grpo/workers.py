"""Rollout workers: Ray actors that each hold a copy of the policy, on a CPU or a GPU."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import safetensors.torch
import torch

from branchwork.grpo.models import choose_device, load_policy, save_policy
from branchwork.grpo.policy import Policy
from branchwork.grpo.recipe import Recipe
from branchwork.grpo.rollouts import Rollout, Start, roll_out
from branchwork.grpo.trainer import Sampler
from branchwork.runtime.cluster import ray_session


@contextmanager
def open_sampler(policy: Policy, recipe: Recipe, *, cpus: float, gpus: float) -> Iterator[Sampler]:
    """One worker for each GPU unless the recipe says otherwise. A single worker is the trainer itself."""
    count = recipe.workers or math.ceil(gpus)
    if count <= 1:
        yield lambda starts, _version: roll_out(policy, starts, recipe)
        return
    with ray_session(cpus=cpus, gpus=gpus), TemporaryDirectory() as folder:
        import ray

        save_policy(policy, recipe, Path(folder))
        share = worker_share(count, cpus=cpus, gpus=gpus)
        actor = ray.remote(_Worker).options(num_cpus=share["cpus"], num_gpus=share["gpus"])
        workers: list[Any] = [actor.remote(Path(folder), recipe, **share) for _ in range(count)]
        try:
            yield _Pool(policy, workers)
        finally:
            for worker in workers:
                ray.kill(worker)


def worker_share(count: int, *, cpus: float, gpus: float) -> dict[str, float]:
    """What each worker asks of Ray, which takes whole numbers or fractions of one device."""

    def share(devices: int) -> float:
        return devices // count or math.floor(100 / math.ceil(count / devices)) / 100

    return {"cpus": share(max(1, int(cpus))), "gpus": min(1, share(max(1, int(gpus)))) if gpus else 0}


class _Worker:
    def __init__(self, checkpoint: Path, recipe: Recipe, cpus: float, gpus: float) -> None:
        torch.set_num_threads(max(1, int(cpus)))
        self._policy = load_policy(checkpoint, choose_device(gpus))
        self._recipe = recipe

    def set_weights(self, weights: bytes) -> None:
        self._policy.set_weights(safetensors.torch.load(weights))

    def roll_out(self, starts: Sequence[Start]) -> list[Rollout]:
        rollouts = roll_out(self._policy, starts, self._recipe)
        torch.cuda.empty_cache()  # the trainer takes turns with one of the workers on its GPU
        return rollouts


class _Pool:
    """Sends each version of the weights once, and then a run of neighbouring starts to each worker."""

    def __init__(self, policy: Policy, workers: list[Any]) -> None:
        self._policy, self._workers = policy, workers
        self._version: int | None = None

    def __call__(self, starts: Sequence[Start], version: int) -> list[Rollout]:
        import ray

        if version != self._version:
            weights = ray.put(safetensors.torch.save(self._policy.weights()))
            ray.get([worker.set_weights.remote(weights) for worker in self._workers])
            self._version = version
        torch.cuda.empty_cache()
        size = math.ceil(len(starts) / len(self._workers))
        parts = [
            worker.roll_out.remote(starts[place * size : (place + 1) * size])
            for place, worker in enumerate(self._workers)
        ]
        return [rollout for part in ray.get(parts) for rollout in part]
