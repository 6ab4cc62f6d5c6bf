"""Scoring a checkpoint on puzzles."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from branchwork.grpo.logs import Trajectory, record
from branchwork.grpo.models import choose_device, fresh_tiny, load_policy, load_tokenizer, new_policy
from branchwork.grpo.policy import Policy
from branchwork.grpo.puzzles.items import Task, read_tasks
from branchwork.grpo.recipe import TINY, Recipe, read_recipe
from branchwork.grpo.rewards import reward
from branchwork.grpo.rollouts import Start, roll_out
from branchwork.runtime.seeds import derive_seed


def evaluate(
    checkpoint: Path, items: Iterable[Any], *, seed: int | None = None, gpus: float = 0
) -> list[Trajectory]:
    """One rollout for each item, under the checkpoint's own recipe: greedy, or sampled from `seed`."""
    recipe = read_recipe(checkpoint)
    tasks = read_tasks(recipe.puzzle, items, check=True)
    return play_tasks(load_policy(checkpoint, choose_device(gpus)), recipe, tasks, seed)


def evaluate_untrained(
    checkpoint: Path, items: Iterable[Any], *, root_seed: int, gpus: float
) -> list[Trajectory]:
    """The same, greedily, for the model that the checkpoint grew from."""
    recipe, device = read_recipe(checkpoint), choose_device(gpus)
    if recipe.model == TINY:
        policy = fresh_tiny(load_tokenizer(checkpoint), recipe, root_seed, device)
    else:
        policy = new_policy(recipe, (), root_seed, device)
    return play_tasks(policy, recipe, read_tasks(recipe.puzzle, items, check=True))


def play_tasks(
    policy: Policy, recipe: Recipe, tasks: Sequence[Task], seed: int | None = None
) -> list[Trajectory]:
    starts = [
        Start(task.start, None if seed is None else derive_seed(seed, "play", place))
        for place, task in enumerate(tasks)
    ]
    return [
        record(
            task.task_id,
            rollout.episode,
            reward(rollout.episode, recipe.reward),
            pictures=policy.chat.pictures,
        )
        for task, rollout in zip(tasks, roll_out(policy, starts, recipe), strict=True)
    ]
