"""The ZDT problems, with two objectives.

Zitzler, Deb and Thiele (2000), "Comparison of multiobjective evolutionary algorithms: empirical results".
"""

import math
from functools import partial

import torch
from torch import Tensor

from branchwork.metabbo.suites.fronts import MultiObjectiveProblem

_LOWEST_F1_OF_ZDT6 = 0.2807753188


def zdt_problem(function: int, dim: int) -> MultiObjectiveProblem:
    """ZDT1 to ZDT4, or ZDT6."""
    bounds = [(0.0, 1.0)] + [(-5.0, 5.0) if function == 4 else (0.0, 1.0)] * (dim - 1)
    return MultiObjectiveProblem(partial(_values, function), bounds, None, 2, partial(_front, function))


def _values(function: int, x: Tensor) -> Tensor:
    f1, rest = x[:, 0], x[:, 1:]
    if function == 4:
        g = 1 + (rest * rest - 10 * (4 * math.pi * rest).cos_() + 10).sum(1)
    elif function == 6:
        f1, g = 1 - (-4 * f1).exp_() * (6 * math.pi * f1).sin_() ** 6, 1 + 9 * rest.mean(1) ** 0.25
    else:
        g = 1 + 9 * rest.mean(1)
    return _objectives(function, f1, g)


def _objectives(function: int, f1: Tensor, g: Tensor) -> Tensor:
    ratio = f1 / g
    h = 1 - (ratio * ratio if function in (2, 6) else ratio.sqrt())
    if function == 3:
        h = h - ratio * (10 * math.pi * f1).sin_()
    return torch.stack([f1, g * h], 1)


def _front(function: int) -> Tensor:
    f1 = torch.linspace(_LOWEST_F1_OF_ZDT6 if function == 6 else 0, 1, 10_000, dtype=torch.float64)
    return _objectives(function, f1, torch.ones_like(f1))
