"""A whole training run: warm start, GRPO, logs, and a state to resume from."""

import json
import sys
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from branchwork.errors import UserError
from branchwork.grpo.logs import record, write_metrics, write_trajectories
from branchwork.grpo.models import choose_device, load_policy, merge_weights, new_policy, save_policy
from branchwork.grpo.policy import Policy
from branchwork.grpo.puzzles.items import Task, read_tasks
from branchwork.grpo.recipe import FIXED, Recipe, read_recipe
from branchwork.grpo.trainer import Group, Metrics, Trainer
from branchwork.grpo.workers import open_sampler
from branchwork.runtime.drafts import replacing

_SHOWN = ("loss", "reward", "success", "filtered")


def train(
    recipe: Recipe,
    items: Iterable[Any],
    checkpoint: Path,
    *,
    seed: int = 0,
    root_seed: int = 0,
    parents: Sequence[Path] = (),
    artifacts: Path | None = None,
    resume: Path | None = None,
    cpus: float = 1,
    gpus: float = 0,
) -> None:
    """Train on `items` and fill `checkpoint`.

    Without `parents`, new weights are drawn from `root_seed` and get the warm start. With two, their
    mean is trained. Called again with the same `resume` folder, it goes on from where it last saved.
    """
    device = choose_device(gpus)
    tasks = read_tasks(recipe.puzzle, items, check=True)
    policy = _first_policy(recipe, tasks, parents, root_seed, device)
    trainer = Trainer(policy, recipe, tasks, seed)
    journal = _Journal(trainer, artifacts, resume)
    warm_steps = 0 if parents else recipe.warm_steps

    for step in range(journal.count("warm"), warm_steps):
        lr = recipe.warm_lr * schedule((step + 0.5) / warm_steps)
        journal.add("warm", trainer.imitate(lr))
    if not journal.count("grpo"):
        trainer.start_reinforcing()
    with open_sampler(policy, recipe, cpus=cpus, gpus=gpus) as sampler:
        for step in range(journal.count("grpo"), recipe.steps):
            lr = recipe.lr * schedule((step + 0.5) / recipe.steps)
            journal.add("grpo", *trainer.reinforce(lr, sampler))

    journal.write_metrics()
    save_policy(policy, recipe, checkpoint)


def schedule(progress: float) -> float:
    """The share of the learning rate: up in the first twentieth, down to zero in the second half."""
    return min(progress / 0.05, 1.0, (1 - progress) / 0.5)


def _first_policy(
    recipe: Recipe, tasks: list[Task], parents: Sequence[Path], seed: int, device: torch.device
) -> Policy:
    if not parents:
        return new_policy(recipe, [task.start for task in tasks], seed, device)
    for parent in parents:
        for name in FIXED:
            if (was := getattr(read_recipe(parent), name)) != (wanted := getattr(recipe, name)):
                raise UserError(f"{parent} has {name} {was!r}, which cannot change to {wanted!r}")
    policy = load_policy(parents[0], device)
    for parent in parents[1:]:
        other = load_policy(parent, device)
        if other.chat.tokenizer.get_vocab() != policy.chat.tokenizer.get_vocab():
            raise UserError(f"{parents[0]} and {parent} have different vocabularies and cannot be merged")
        policy.set_weights(merge_weights(policy.weights(), other.weights()))
    return policy


class _Journal:
    """The steps taken so far. They are saved in one file with the trainer's state, so the two agree."""

    def __init__(self, trainer: Trainer, artifacts: Path | None, resume: Path | None) -> None:
        self._trainer, self._artifacts = trainer, artifacts
        self._file = resume / "state.safetensors" if resume else None
        self._rows: list[dict[str, Any]] = []
        self._saved_at = self._stepped_at = time.monotonic()
        if self._file and self._file.exists():
            self._restore(self._file)

    def count(self, phase: str) -> int:
        return sum(row["phase"] == phase for row in self._rows)

    def add(self, phase: str, metrics: Metrics, groups: Sequence[Group] = ()) -> None:
        step, now = self.count(phase) + 1, time.monotonic()
        self._rows.append({"phase": phase, "step": step, **metrics, "seconds": now - self._stepped_at})
        self._stepped_at = now
        if groups or step % 50 == 0:
            shown = (f"{name} {metrics[name]:.3f}" for name in _SHOWN if name in metrics)
            print(f"{phase} step {step}: {', '.join(shown)}", file=sys.stderr)
        if groups and self._artifacts:
            pictures = self._trainer.policy.chat.pictures
            trajectories = [
                record(group.task.task_id, rollout.episode, reward, pictures=pictures)
                for group in groups
                for rollout, reward in zip(group.rollouts, group.rewards, strict=True)
            ]
            write_trajectories(self._artifacts, f"{step:06}", trajectories)
        if now - self._saved_at >= self._trainer.recipe.save_seconds:
            self.write_metrics()
            if self._file:
                self._save(self._file)
            self._saved_at = time.monotonic()

    def write_metrics(self) -> None:
        if self._artifacts:
            write_metrics(self._artifacts, self._rows)

    def _save(self, path: Path) -> None:
        tensors, position = self._trainer.state()
        metadata = {"format": "1", "position": json.dumps(position), "steps": json.dumps(self._rows)}
        with replacing(path) as file:
            safetensors.torch.save_file(tensors, file, metadata)

    def _restore(self, path: Path) -> None:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata()
        self._trainer.restore(safetensors.torch.load_file(path), json.loads(metadata["position"]))
        self._rows = json.loads(metadata["steps"])
        print(f"resumed after {len(self._rows)} steps", file=sys.stderr)
