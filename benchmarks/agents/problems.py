"""Test functions to minimise, each with its space and its least value."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class Problem:
    space: dict
    function: Callable[[dict], float]
    least: float
    metrics: Callable[[dict], dict] = lambda x: {}
    goals: dict = field(default_factory=dict)
    """The campaign file's `constraints` or `objectives`."""
    experiments: int = 40

    def regret(self, points):
        limits = self.goals.get("constraints", {})
        feasible = [x for x in points if all(self.metrics(x)[name] <= limits[name]["max"] for name in limits)]
        return min(map(self.function, feasible), default=math.inf) - self.least


def branin(a, b):
    valley = b - 5.1 / (4 * math.pi**2) * a**2 + 5 / math.pi * a - 6
    return valley**2 + 10 * (1 - 1 / (8 * math.pi)) * math.cos(a) + 10


def currin(a, b):
    rise = 1 - math.exp(-1 / (2 * b)) if b else 1
    return rise * (2300 * a**3 + 1900 * a**2 + 2092 * a + 60) / (100 * a**3 + 500 * a**2 + 4 * a + 20)


HARTMANN_DEPTHS = np.array([1.0, 1.2, 3.0, 3.2])
HARTMANN_STEEPNESS = np.array(
    [
        [10, 3, 17, 3.5, 1.7, 8],
        [0.05, 10, 17, 0.1, 8, 14],
        [3, 3.5, 1.7, 10, 17, 8],
        [17, 8, 0.05, 10, 0.1, 14],
    ]
)
HARTMANN_CENTRES = 1e-4 * np.array(
    [
        [1312, 1696, 5569, 124, 8283, 5886],
        [2329, 4135, 8307, 3736, 1004, 9991],
        [2348, 1451, 3522, 2883, 3047, 6650],
        [4047, 8828, 8732, 5743, 1091, 381],
    ]
)


def hartmann6(x):
    offsets = np.array([x[f"x{i}"] for i in range(6)]) - HARTMANN_CENTRES
    return float(-HARTMANN_DEPTHS @ np.exp(-(HARTMANN_STEEPNESS * offsets**2).sum(axis=1)))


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


def conditional_loss(x):
    """Made up as well. `sgd` is the best optimizer, but only with the right momentum."""
    if x["optimizer"] == "sgd":
        best_rate, own = -1 - x["momentum"], 1.5 * (x["momentum"] - 0.85) ** 2 + 0.05 * (not x["nesterov"])
    elif x["optimizer"] == "adam":
        best_rate, own = -3, 0.08 + 0.03 * (math.log10(x["epsilon"]) + 7) ** 2
    else:
        best_rate, own = -3.5, 0.2
    shape = (x["dropout"] - 0.2) ** 2 + 0.05 * math.log2(x["width"] / 192) ** 2
    return math.log1p((math.log10(x["lr"]) - best_rate) ** 2) + own + shape


def capacity_loss(x):
    """A larger network is always better, so the best feasible one lies on the limit."""
    miss = math.log10(x["lr"]) + 3 + 0.1 * x["layers"]
    return math.log1p(miss**2) + 8 / math.sqrt(x["width"]) + 1 / x["layers"]


REFERENCE, MOST_HYPERVOLUME = (18.0, 6.0), 59.36011874867746
"""Of Branin-Currin, as BoTorch's test function of that name has them."""


class TwoObjectives(Problem):
    def regret(self, points):
        """The hypervolume that is missing."""
        volume, ceiling = 0.0, REFERENCE[1]
        for first, second in sorted((self.function(x), self.metrics(x)["currin"]) for x in points):
            if first < REFERENCE[0] and second < ceiling:
                volume += (REFERENCE[0] - first) * (ceiling - second)
                ceiling = second
        return MOST_HYPERVOLUME - volume


PROBLEMS = {
    "branin": Problem(
        {"x0": {"low": -5, "high": 10}, "x1": {"low": 0, "high": 15}},
        lambda x: branin(x["x0"], x["x1"]),
        0.397887,
    ),
    "hartmann6": Problem({f"x{i}": {"low": 0, "high": 1} for i in range(6)}, hartmann6, -3.32237),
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
    "conditional": Problem(
        {
            "lr": {"low": 1e-5, "high": 1.0, "log": True},
            "dropout": {"low": 0, "high": 0.5, "step": 0.1},
            "width": {"low": 32, "high": 512, "type": "int", "step": 32},
            "optimizer": {"choices": list(OPTIMIZERS)},
            "momentum": {"low": 0, "high": 0.99, "when": {"optimizer": "sgd"}},
            "nesterov": {"choices": [True, False], "when": {"optimizer": "sgd"}},
            "epsilon": {"low": 1e-10, "high": 1e-4, "log": True, "when": {"optimizer": "adam"}},
        },
        conditional_loss,
        0.0,
    ),
    "constraint": Problem(
        {
            "lr": {"low": 1e-5, "high": 1.0, "log": True},
            "width": {"low": 16, "high": 1024, "log": True},
            "layers": {"low": 1, "high": 8, "type": "int"},
        },
        capacity_loss,
        min(8 / math.sqrt(1000 / layers) + 1 / layers for layers in range(1, 9)),
        lambda x: {"latency": x["layers"] * x["width"] / 200},
        {"constraints": {"latency": {"max": 5}}},
        experiments=30,
    ),
    "objectives": TwoObjectives(
        {"x0": {"low": 0, "high": 1}, "x1": {"low": 0, "high": 1}},
        lambda x: branin(15 * x["x0"] - 5, 15 * x["x1"]),
        0.0,
        lambda x: {"currin": currin(x["x0"], x["x1"])},
        {"objectives": {"currin": "minimize"}},
        experiments=30,
    ),
}
