"""What the confirmation of a winner costs and gains, on the real `api.optimize`.

python benchmarks/search/confirmation.py noise    # the score's bias and its interval, where all are equal
python benchmarks/search/confirmation.py digits   # the winner's true score, beside searching for longer

`digits` trains a small network on 300 handwritten digits, drawn by the run's seed as its weights are. A
setting's true score is its mean over 40 seeds that no campaign uses.
"""

import argparse
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from importlib.metadata import distribution
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from branchwork import api
from branchwork.statistics import mean_interval

EXPERIMENTS, EXTRA_RUNS = 20, 5
TRUE_SCORE, DEVIATION = 0.8, 0.02
TRUE_SEEDS = range(2**31, 2**31 + 40)
SPACE = {
    "lr": {"low": 0.003, "high": 3, "log": True},
    "momentum": {"low": 0, "high": 0.95},
    "decay": {"low": 1e-5, "high": 0.1, "log": True},
    "width": {"low": 8, "high": 64, "type": "int", "log": True},
}


@cache
def digits() -> np.ndarray:
    file = distribution("scikit-learn").locate_file("sklearn/datasets/data/digits.csv.gz")
    return np.loadtxt(str(file), delimiter=",", dtype=int)


def accuracy(table: np.ndarray, params: dict[str, Any], seed: int) -> float:
    """After four epochs of SGD with momentum, on the digits that it was not trained on."""
    rng = np.random.default_rng(seed)
    table = rng.permutation(table)
    x, labels, width = table[:, :64] / 16 - 0.3, table[:, 64], params["width"]
    weights = [rng.normal(0, 1 / 8, (64, width)), rng.normal(0, width**-0.5, (width, 10))]
    speeds = [0 * each for each in weights]
    with np.errstate(all="ignore"):
        for rows in np.concatenate([rng.permutation(300) for _ in range(4)]).reshape(-1, 20):
            hidden = np.maximum(x[rows] @ weights[0], 0)
            logits = hidden @ weights[1]
            odds = np.exp(logits - logits.max(axis=1, keepdims=True))
            error = (odds / odds.sum(axis=1, keepdims=True) - np.eye(10)[labels[rows]]) / len(rows)
            gradients = (x[rows].T @ (error @ weights[1].T * (hidden > 0)), hidden.T @ error)
            for weight, speed, gradient in zip(weights, speeds, gradients, strict=True):
                speed[:] = params["momentum"] * speed + gradient + params["decay"] * weight
                weight -= params["lr"] * speed
        guesses = (np.maximum(x[300:] @ weights[0], 0) @ weights[1]).argmax(axis=1)
    return float((guesses == labels[300:]).mean())


def campaign(score: Callable[..., float], space: dict[str, Any], seed: int, **keys: Any) -> Any:
    with TemporaryDirectory() as store:
        return api.optimize(score, space, seed=seed, store=store, search={"parallel": 1}, **keys)


def all_equal(seed: int) -> tuple[float, ...]:
    """The error of the reported score, whether its interval holds the truth, and the error without it."""

    def score(params: dict[str, Any], trial: Any) -> float:
        return float(np.random.default_rng(trial.seed).normal(TRUE_SCORE, DEVIATION))

    space = {"x": {"low": 0, "high": 1}}
    found = campaign(score, space, seed, experiments=EXPERIMENTS).score
    single = campaign(score, space, seed, experiments=EXPERIMENTS, confirm=0).score
    errors = [(each.mean - TRUE_SCORE) / DEVIATION for each in (found, single)]
    return errors[0], found.low <= TRUE_SCORE <= found.high, (found.high - found.mean) / DEVIATION, errors[1]


def on_digits(seed: int) -> tuple[float, ...]:
    table = digits()

    def score(params: dict[str, Any], trial: Any) -> float:
        return accuracy(table, params, trial.seed)

    confirmed = campaign(score, SPACE, seed, experiments=EXPERIMENTS)
    searched = campaign(score, SPACE, seed, experiments=EXPERIMENTS + EXTRA_RUNS, confirm=0)
    ours, theirs = (
        np.array([accuracy(table, each.params or {}, fresh) for fresh in TRUE_SEEDS])
        for each in (confirmed, searched)
    )
    found, truth = confirmed.score, ours.mean()
    covers = found.low <= truth <= found.high
    errors = (found.mean - truth, searched.score.mean - theirs.mean())
    return truth, theirs.mean(), truth - theirs.mean(), ours.std(ddof=1), errors[0], covers, errors[1]


MEASURES = {
    "noise": (
        all_equal,
        ("bias, in deviations", "coverage", "half the interval, in deviations", "bias with confirm: 0"),
    ),
    "digits": (
        on_digits,
        (
            "true score, 20 + 5 runs",
            "true score, 25 experiments",
            "difference",
            "deviation of the winner's runs",
            "bias, 20 + 5 runs",
            "coverage",
            "bias, 25 experiments",
        ),
    ),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("task", choices=MEASURES)
    parser.add_argument("--campaigns", type=int, default=200)
    arguments = parser.parse_args()
    measure, labels = MEASURES[arguments.task]
    with ProcessPoolExecutor() as pool:
        columns = np.array(list(pool.map(measure, range(arguments.campaigns)))).T
    for label, values in zip(labels, columns, strict=True):
        low, high = mean_interval(values) or (np.nan, np.nan)
        print(f"{label:34}{values.mean():8.4f}  [{low:.4f}, {high:.4f}]")
