"""The training loop. Interrupted and resumed, it ends on the very weights of an unbroken run."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal

import torch

from branchwork.config.base import Frozen
from branchwork.data import Batch, BatchPlanner
from branchwork.metabbo.checkpoint import Arrays, Checkpoint, read_arrays, write_arrays
from branchwork.metabbo.env import OptimizerEnv
from branchwork.metabbo.items import Item, by_dimension
from branchwork.metabbo.learned.protocol import Learnable
from branchwork.metabbo.learned.steered import load_policy
from branchwork.metabbo.problems.suite import Bbob
from branchwork.metabbo.registry import optimizer_class
from branchwork.metabbo.targets import TARGETS
from branchwork.metabbo.training.config import Training
from branchwork.metabbo.training.ppo import PPO


class Episode(Frozen):
    episode: int
    seconds: float
    """CPU time so far."""
    mean_return: float
    targets_reached: float


class _Position(Frozen):
    format: Literal[1] = 1
    planner: dict[str, int]
    curve: tuple[Episode, ...]


def train(
    start: Checkpoint,
    items: Sequence[Item],
    budget: int,
    config: Training,
    *,
    seed: int,
    resume: Path,
    device: str = "cpu",
    on_episode: Callable[[Sequence[Episode]], None] = lambda curve: None,
) -> Checkpoint:
    """Train on from `start`. The file `resume` is written after each episode, and read if it is there."""
    optimizer = optimizer_class(start.provenance.optimizer)()
    ppo = PPO(load_policy(optimizer, start).to(device), config)
    planner = BatchPlanner(items, batch_size=config.problems, seed=seed)
    curve: list[Episode] = []
    if resume.exists():
        position = _restore(ppo, resume)
        planner.load_state_dict(position.planner)
        curve = list(position.curve)
        on_episode(curve)

    began = time.process_time() - (curve[-1].seconds if curve else 0)
    while len(curve) < config.episodes:
        returns, errors = _play(ppo, optimizer, next(planner), budget, device)
        curve.append(
            Episode(
                episode=len(curve) + 1,
                seconds=time.process_time() - began,
                mean_return=float(returns.mean()),
                targets_reached=float((errors[:, None] <= errors.new_tensor(TARGETS)).double().mean()),
            )
        )
        write_arrays(
            resume,
            _snapshot(ppo),
            _Position(planner=planner.state_dict(), curve=tuple(curve)).model_dump_json(),
        )
        on_episode(curve)

    provenance = start.provenance.replace(
        seconds=start.provenance.seconds + curve[-1].seconds,
        functions=sorted({*start.provenance.functions, *(item.function for item in items)}),
    )
    return Checkpoint(provenance, _weights(ppo))


def _play(
    ppo: PPO, optimizer: Learnable[Any], batch: Batch[Item], budget: int, device: str
) -> list[torch.Tensor]:
    config, played = ppo.config, []
    for rows in by_dimension(batch.payload):
        problems = [Bbob(batch.payload[row]) for row in rows for _ in range(config.repeats)]
        env = OptimizerEnv(optimizer, problems, budget, reward=config.reward, hold=config.hold, device=device)
        played.append(ppo.episode(env, batch.seed))
    return [torch.cat(column) for column in zip(*played, strict=True)]


def _weights(ppo: PPO) -> Arrays:
    return {name: tensor.cpu().numpy() for name, tensor in ppo.policy.state_dict().items()}


def _snapshot(ppo: PPO) -> Arrays:
    moments = {
        f"adam/{index}/{name}": tensor.cpu().numpy()
        for index, state in ppo.adam.state_dict()["state"].items()
        for name, tensor in state.items()
    }
    return moments | _weights(ppo)


def _restore(ppo: PPO, path: Path) -> _Position:
    arrays, note = read_arrays(path)
    tensors = {key: torch.tensor(array) for key, array in arrays.items()}
    moments: dict[int, dict[str, torch.Tensor]] = {}
    for key in [key for key in tensors if key.startswith("adam/")]:
        _, index, name = key.split("/")
        moments.setdefault(int(index), {})[name] = tensors.pop(key)
    ppo.policy.load_state_dict(tensors)
    ppo.adam.load_state_dict(ppo.adam.state_dict() | {"state": moments})
    return _Position.model_validate_json(note)
