"""Targets reached on the 16 test functions of `difficult`, COCO instances 1 to 5.

python benchmarks/metabbo/quality.py NAME... [--runs 5] [--dim 10] [--budget 20000]

A name is any that `bench` takes, and each is also compared with the first. All 80 problems share one batch,
which with few runs is far quicker than `bench`.

The published figures have `--runs 25` for version 1 of `pilot`, 15 for `gleet` and 5 for the others.
"""

import argparse

import numpy as np

from branchwork.metabbo import optimizer
from branchwork.metabbo.items import OTHER_FUNCTIONS, named_split
from branchwork.metabbo.training.scoring import run_items
from branchwork.runtime.seeds import derive_seed
from branchwork.statistics import stratified_interval


def targets_reached(name: str, runs: int, dim: int, budget: int) -> np.ndarray:
    """`(problems, runs)`."""
    built = optimizer(name)
    outcomes = run_items(built, named_split("difficult", dim)["test"], runs, budget, derive_seed(0, name))
    return outcomes.targets_reached.reshape(-1, runs)


def show(name: str, reached: np.ndarray, first: np.ndarray) -> None:
    print("{}: {:.3f} ({:.3f} to {:.3f})".format(name, reached.mean(), *stratified_interval(reached)))
    if reached is not first:
        lead = first - reached
        print(
            "  the first leads by {:+.3f} ({:+.3f} to {:+.3f})".format(
                lead.mean(), *stratified_interval(lead)
            )
        )
    shares = reached.reshape(len(OTHER_FUNCTIONS), -1).mean(1)
    print(" ", *(f"f{f} {share:.2f}" for f, share in zip(OTHER_FUNCTIONS, shares, strict=True)), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--dim", type=int, default=10)
    parser.add_argument("--budget", type=int, default=20_000)
    options = parser.parse_args()
    results = []
    for name in options.names:
        results.append(targets_reached(name, options.runs, options.dim, options.budget))
        show(name, results[-1], results[0])
