"""Test functions to minimise, each with its space and its least value."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from botorch.test_functions import Branin, BraninCurrin, Hartmann
from botorch.utils.multi_objective.hypervolume import Hypervolume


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


class TwoObjectives(Problem):
    def regret(self, points):
        """The hypervolume that is missing, from BoTorch's reference point."""
        values = torch.tensor([[self.function(x), self.metrics(x)["currin"]] for x in points])
        return BRANIN_CURRIN.max_hv - Hypervolume(-BRANIN_CURRIN.ref_point.float()).compute(-values)


BRANIN_CURRIN = BraninCurrin()


def branin_currin(x):
    return BRANIN_CURRIN(torch.tensor([x["x0"], x["x1"]], dtype=torch.float64)).tolist()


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
        lambda x: branin_currin(x)[0],
        0.0,
        lambda x: {"currin": branin_currin(x)[1]},
        {"objectives": {"currin": "minimize"}},
        experiments=30,
    ),
}
