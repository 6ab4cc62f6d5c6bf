"""What GRPO adds to a warm start, beside a control that spends the same CPU time on more supervised steps.

    python benchmarks/grpo/learning.py sokoban

Each seed has its own puzzles and weights. Success is the share of rollouts whose final answer solves a
held-out puzzle. Choose settings with `--split val`, and only then look at the test split.
"""

import argparse
import time
from statistics import mean, stdev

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


def spend(seconds, step, lr):
    """Take steps for so much CPU time, which also drives the learning rate's schedule."""
    start, steps = time.process_time(), 0
    while (progress := (time.process_time() - start) / seconds) < 1:
        step(lr * schedule(progress))
        steps += 1
    return steps


def success(policy, recipe, tasks, seed=None):
    return 100 * mean(rollout.success for rollout in play_tasks(policy, recipe, tasks, seed))


def run_seed(seed, arguments):
    """Yield each arm's name, steps, sampled success and greedy success."""
    recipe = RECIPE.replace(puzzle=arguments.puzzle)
    splits = GENERATORS[recipe.puzzle].splits(recipe.puzzle, seed)
    tasks, held_out = (read_tasks(recipe.puzzle, splits[name]) for name in ("train", arguments.split))
    repeated = [task for task in held_out for _ in range(SAMPLES)]
    policy = new_policy(recipe, [task.start for task in tasks], seed)

    def arm(name, step, seconds, lr):
        trainer = Trainer(policy, recipe, tasks, derive_seed(seed, name))
        steps = spend(seconds, lambda lr: step(trainer, lr), lr)
        return name, steps, success(policy, recipe, repeated, seed), success(policy, recipe, held_out)

    yield arm("warm start", Trainer.imitate, arguments.warm_seconds, recipe.warm_lr)
    warm = {name: weight.detach().clone() for name, weight in policy.weights().items()}
    yield arm("+ GRPO", Trainer.reinforce, arguments.seconds, recipe.lr)
    policy.set_weights(warm)
    yield arm("+ supervised", Trainer.imitate, arguments.seconds, recipe.warm_lr)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("puzzle", choices=GENERATORS)
    parser.add_argument("--split", choices=["val", "test"], default="test")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--warm-seconds", type=float, default=45)
    parser.add_argument("--seconds", type=float, default=120, help="for GRPO, and again for the control")
    arguments = parser.parse_args()
    torch.set_num_threads(1)

    sampled = {}
    print(f"{'seed':<6}{'arm':<14}{'steps':>6}{'sampled %':>11}{'greedy %':>10}")
    for seed in arguments.seeds:
        for name, steps, share, greedy in run_seed(seed, arguments):
            print(f"{seed:<6}{name:<14}{steps:>6}{share:>11.1f}{greedy:>10.1f}", flush=True)
            sampled.setdefault(name, []).append(share)
    warm = sampled.pop("warm start")
    for name, shares in sampled.items():
        gains = [after - before for after, before in zip(shares, warm, strict=True)]
        spread = f", standard deviation {stdev(gains):.1f}" if len(gains) > 1 else ""
        print(f"{name}: {mean(gains):+.1f} points of sampled success{spread}")


if __name__ == "__main__":
    main()
