"""Test functions to minimise, each with its space and its least value."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from botorch.test_functions import Branin, Hartmann


@dataclass(frozen=True)
class Problem:
    space: dict
    function: Callable[[dict], float]
    least: float


def from_botorch(function):
    space = {f"x{i}": {"low": low, "high": high} for i, (low, high) in enumerate(function.bounds.T.tolist())}

    def evaluate(x):
        return function(torch.tensor([[x[name] for name in space]], dtype=torch.float64)).item()

    return Problem(space, evaluate, function.optimal_value)


OPTIMIZERS = {"adam": (-3.0, 0.0), "rmsprop": (-3.5, 0.15), "sgd": (-1.5, 0.3)}
"""The log of each one's best learning rate, and its handicap."""


def network_loss(x):
    """Made up to resemble a network's loss: the best rate depends on the optimizer and on the depth."""
    best_rate, handicap = OPTIMIZERS[x["optimizer"]]
    miss = math.log10(x["lr"]) - best_rate + 0.1 * (x["layers"] - 5)
    return (
        handicap
        + math.log1p(miss**2)
        + 0.03 * (x["layers"] - 5) ** 2
        + 0.05 * (math.log10(x["decay"]) + 4) ** 2
    )


PROBLEMS = {
    "branin": from_botorch(Branin()),
    "hartmann6": from_botorch(Hartmann(6)),
    "mixed": Problem(
        {
            "lr": {"low": 1e-5, "high": 1.0, "log": True},
            "decay": {"low": 1e-6, "high": 0.1, "log": True},
            "layers": {"low": 1, "high": 8, "type": "int"},
            "optimizer": {"choices": list(OPTIMIZERS)},
        },
        network_loss,
        0.0,
    ),
}
