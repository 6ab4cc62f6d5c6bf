"""What GRPO adds to a warm start, beside a control that spends the same CPU time on more supervised steps.

    python benchmarks/grpo/learning.py sokoban

Each seed has its own puzzles and weights. Success is the share of rollouts whose final answer solves a
held-out puzzle. Choose settings with `--split val`, and only then look at the test split.
"""

import argparse
import time
from statistics import mean, stdev
from typing import NamedTuple

import torch

from branchwork.grpo import Generator, Recipe
from branchwork.grpo.evaluation import play_tasks
from branchwork.grpo.models import new_policy
from branchwork.grpo.puzzles.items import read_tasks
from branchwork.grpo.trainer import Trainer
from branchwork.grpo.training import schedule
from branchwork.runtime.seeds import derive_seed

RECIPE = Recipe(
    max_turns=12,
    max_turn_tokens=16,
    micro_batch=8,
    warm_batch=16,
    loss="dr_grpo",
    lr=3e-4,
    groups=32,
    group_size=6,
    refills=0,
)
GENERATORS = {
    "sokoban": Generator(train=8000, val=300, test=500),
    "fifteen": Generator(train=2000, val=300, test=500, min_moves=6, max_moves=11),
}
SAMPLES = 2  # sampled rollouts on each held-out puzzle


class Arm(NamedTuple):
    name: str
    steps: int
    seconds: float
    sampled: float
    greedy: float


def for_steps(steps):
    """How far along each step of a run is, which drives the learning rate."""
    return ((step + 0.5) / steps for step in range(steps))


def for_cpu_seconds(seconds):
    start = time.process_time()
    while (progress := (time.process_time() - start) / seconds) < 1:
        yield progress


def success(policy, recipe, tasks, seed=None):
    return 100 * mean(rollout.success for rollout in play_tasks(policy, recipe, tasks, seed))


def run_seed(seed, arguments):
    recipe = RECIPE.replace(puzzle=arguments.puzzle)
    splits = GENERATORS[recipe.puzzle].splits(recipe.puzzle, seed)
    tasks, held_out = (read_tasks(recipe.puzzle, splits[name]) for name in ("train", arguments.split))
    repeated = [task for task in held_out for _ in range(SAMPLES)]
    policy = new_policy(recipe, [task.start for task in tasks], seed)

    def arm(name, step, lr, run):
        trainer = Trainer(policy, recipe, tasks, derive_seed(seed, name))
        start, steps = time.process_time(), 0
        for progress in run:
            step(trainer, lr * schedule(progress))
            steps += 1
        seconds = time.process_time() - start
        return Arm(
            name, steps, seconds, success(policy, recipe, repeated, seed), success(policy, recipe, held_out)
        )

    yield arm("warm start", Trainer.imitate, recipe.warm_lr, for_steps(arguments.warm_steps))
    warm = {name: weight.detach().clone() for name, weight in policy.weights().items()}
    yield (grpo := arm("+ GRPO", Trainer.reinforce, recipe.lr, for_steps(arguments.steps)))
    policy.set_weights(warm)
    yield arm("+ supervised", Trainer.imitate, recipe.warm_lr, for_cpu_seconds(grpo.seconds))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("puzzle", choices=GENERATORS)
    parser.add_argument("--split", choices=["val", "test"], default="test")
    parser.add_argument("--seeds", type=int, nargs="+", default=[2, 3, 4])
    parser.add_argument("--warm-steps", type=int, default=250)
    parser.add_argument("--steps", type=int, default=70, help="of GRPO; the control gets their CPU time")
    arguments = parser.parse_args()
    torch.set_num_threads(1)

    sampled = {}
    print(f"{'seed':<6}{'arm':<14}{'steps':>6}{'CPU s':>7}{'sampled %':>11}{'greedy %':>10}")
    for seed in arguments.seeds:
        for name, steps, seconds, share, greedy in run_seed(seed, arguments):
            print(f"{seed:<6}{name:<14}{steps:>6}{seconds:>7.0f}{share:>11.1f}{greedy:>10.1f}", flush=True)
            sampled.setdefault(name, []).append(share)
    warm = sampled.pop("warm start")
    for name, shares in sampled.items():
        gains = [after - before for after, before in zip(shares, warm, strict=True)]
        spread = f", standard deviation {stdev(gains):.1f}" if len(gains) > 1 else ""
        print(f"{name}: {mean(gains):+.1f} points of sampled success{spread}")


if __name__ == "__main__":
    main()
