"""The DTLZ problems, with any number of objectives.

Deb, Thiele, Laumanns and Zitzler (2005), "Scalable test problems for evolutionary multiobjective
optimization".
"""

import math
from functools import partial

import torch
from torch import Tensor

from branchwork.metabbo.suites import fronts
from branchwork.metabbo.suites.fronts import FRONT_POINTS, MultiObjectiveProblem, nested_products

_OPTIMAL_RANGES_OF_DTLZ7 = ((0.0, 0.251412), (0.631627, 0.859401))


def dtlz_problem(function: int, dim: int, objectives: int) -> MultiObjectiveProblem:
    """DTLZ1 to DTLZ7."""
    values, front = partial(_values, function, objectives), partial(_front, function, objectives)
    return MultiObjectiveProblem(values, [(0.0, 1.0)] * dim, None, objectives, front)


def _values(function: int, objectives: int, x: Tensor) -> Tensor:
    position, distance = x[:, : objectives - 1], x[:, objectives - 1 :]
    g = _g(function, distance)[:, None]
    if function == 1:
        return 0.5 * (1 + g) * nested_products(position, 1 - position)
    if function == 7:
        dents = (position * (1 + (3 * math.pi * position).sin_())).sum(1, keepdim=True)
        return torch.cat([position, (1 + g) * objectives - dents], 1)
    if function == 4:
        position = position**100
    elif function in (5, 6):
        position = torch.cat([position[:, :1], (1 + 2 * g * position[:, 1:]) / (2 + 2 * g)], 1)
    angles = math.pi / 2 * position
    return (1 + g) * nested_products(angles.cos(), angles.sin())


def _g(function: int, x: Tensor) -> Tensor:
    if function == 6:
        return (x**0.1).sum(1)
    if function == 7:
        return 1 + 9 * x.mean(1)
    z = x - 0.5
    if function in (1, 3):
        return 100 * (1 + z * z - (20 * math.pi * z).cos_()).sum(1)
    return (z * z).sum(1)


def _front(function: int, objectives: int) -> Tensor:
    """For DTLZ5 and DTLZ6 the usual curve, which beyond three objectives is only a part of the front."""
    if function == 1:
        return 0.5 * fronts.simplex_points(objectives, FRONT_POINTS)
    if function <= 4:
        return fronts.sphere_points(objectives)
    if function == 7:
        (_, first_end), (second_start, second_end) = _OPTIMAL_RANGES_OF_DTLZ7
        along = fronts.cube_points(objectives - 1)[:FRONT_POINTS] * (first_end + second_end - second_start)
        position = along + (along > first_end) * (second_start - first_end)
    else:
        position = torch.linspace(0, 1, FRONT_POINTS, dtype=torch.float64)[:, None].repeat(1, objectives - 1)
    distance = position.new_full((len(position), 1), 0.5 if function == 5 else 0)
    return _values(function, objectives, torch.cat([position, distance], 1))
