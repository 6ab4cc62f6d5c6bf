"""The WFG problems, with any number of objectives. The transformations keep the paper's names.

Huband, Hingston, Barone and While (2006), "A review of multiobjective test problems and a scalable test
problem toolkit".
"""

import math
from functools import partial

import torch
from torch import Tensor

from branchwork.metabbo.suites import fronts
from branchwork.metabbo.suites.fronts import MultiObjectiveProblem, nested_products

_OPTIMUM = 0.35


def wfg_problem(function: int, dim: int, objectives: int, k: int) -> MultiObjectiveProblem:
    """WFG1 to WFG9. The first `k` variables move a point along the front, and the others away from it."""
    bounds = [(0.0, 2.0 * variable) for variable in range(1, dim + 1)]
    values, front = partial(_values, function, objectives, k), partial(_front, function, objectives)
    return MultiObjectiveProblem(values, bounds, None, objectives, front)


def _s_linear(y: Tensor) -> Tensor:
    return (y - _OPTIMUM).abs_() / torch.where(y > _OPTIMUM, y.new_tensor(1 - _OPTIMUM), _OPTIMUM)


def _s_decept(y: Tensor, A: float = _OPTIMUM, B: float = 0.001, C: float = 0.05) -> Tensor:
    below = (y - A + B).floor_() * (1 - C + (A - B) / B) / (A - B)
    above = (A + B - y).floor_() * (1 - C + (1 - A - B) / B) / (1 - A - B)
    return (1 + ((y - A).abs_() - B) * (below + above + 1 / B)).clamp_(0, 1)


def _s_multi(y: Tensor, A: float, B: float) -> Tensor:
    away = (y - _OPTIMUM).abs_() / (2 * ((_OPTIMUM - y).floor_() + _OPTIMUM))
    return ((1 + ((4 * A + 2) * math.pi * (0.5 - away)).cos_() + 4 * B * away * away) / (B + 2)).clamp_(0, 1)


def _b_flat(y: Tensor, A: float = 0.8, B: float = 0.75, C: float = 0.85) -> Tensor:
    return (A - A * (B - y).relu_() / B + (1 - A) * (y - C).relu_() / (1 - C)).clamp_(0, 1)


def _b_param(y: Tensor, u: Tensor, A: float = 0.98 / 49.98, B: float = 0.02, C: float = 50) -> Tensor:
    return y.pow(B + (C - B) * (A - (1 - 2 * u) * ((0.5 - u).floor_() + A).abs_()))


def _r_nonsep(y: Tensor) -> Tensor:
    """Over the last axis, with every variable tied to every other."""
    size, half = y.shape[-1], math.ceil(y.shape[-1] / 2)
    # In sorted order, each value is added once for each smaller one and subtracted for each larger one.
    gaps = 2 * y.sort(-1).values @ torch.arange(1 - size, size, 2).to(y)
    return (y.sum(-1) + gaps) / (half * (1 + 2 * size - 2 * half))


def _means_before(y: Tensor) -> Tensor:
    """For each variable from the second on, the mean of those before it."""
    return y[:, :-1].cumsum(1) / torch.arange(1, y.shape[1]).to(y)


def _transformed(function: int, y: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The position and the distance variables, ready to be reduced."""
    if function in (7, 9):
        biased = _b_param(y[:, :-1], _means_before(y.flip(1)).flip(1))
        count = k if function == 7 else biased.shape[1]
        y = torch.cat([biased[:, :count], y[:, count:]], 1)
    position, distance = y[:, :k], y[:, k:]
    match function:
        case 1:
            return position**0.02, _b_flat(_s_linear(distance)) ** 0.02
        case 2 | 3:
            return position, _r_nonsep(_s_linear(distance).unflatten(1, (-1, 2)))
        case 4:
            return _s_multi(position, 30, 10), _s_multi(distance, 30, 10)
        case 5:
            return _s_decept(position), _s_decept(distance)
        case 8:
            return position, _s_linear(_b_param(distance, _means_before(y)[:, k - 1 :]))
        case 9:
            return _s_decept(position), _s_multi(distance, 30, 95)
        case _:
            return position, _s_linear(distance)


def _values(function: int, objectives: int, k: int, z: Tensor) -> Tensor:
    upper = 2 * torch.arange(1, z.shape[1] + 1).to(z)
    position, distance = _transformed(function, z / upper, k)
    groups = position.unflatten(1, (objectives - 1, -1))
    if function == 1:
        weights = upper[:k].view(objectives - 1, -1)
        t, away = (groups * weights).sum(2) / weights.sum(1), distance @ upper[k:] / upper[k:].sum()
    elif function in (6, 9):
        t, away = _r_nonsep(groups), _r_nonsep(distance)
    else:
        t, away = groups.mean(2), distance.mean(1)
    return _objectives(function, t.clamp_(0, 1), away.clamp_(0, 1)[:, None])


def _objectives(function: int, x: Tensor, away: Tensor) -> Tensor:
    angles, first = math.pi / 2 * x, x[:, 0]
    if function == 3:
        x = torch.cat([x[:, :1], away * (x[:, 1:] - 0.5) + 0.5], 1)
        h = nested_products(x, 1 - x)
    elif function > 3:
        h = nested_products(angles.sin(), angles.cos())
    else:
        h = nested_products(1 - angles.cos(), 1 - angles.sin())
        mixed = 1 - first + (10 * math.pi * first).sin_() / (10 * math.pi)
        h[:, -1] = mixed if function == 1 else 1 - first * (5 * math.pi * first).cos_() ** 2
    return away + 2 * torch.arange(1, h.shape[1] + 1).to(h) * h


def _front(function: int, objectives: int) -> Tensor:
    """For WFG3 the usual line, which beyond two objectives is only a part of the front."""
    if function > 3:
        return 2 * torch.arange(1, objectives + 1) * fronts.sphere_points(objectives)
    x = fronts.cube_points(objectives - 1)
    return _objectives(function, x, x.new_zeros(len(x), 1))
