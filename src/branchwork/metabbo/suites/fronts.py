"""What the multi-objective suites share: the problem, the shapes of its front, and even directions."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import moocore
import numpy as np
import torch
from scipy.stats import qmc
from torch import Tensor

from branchwork.metabbo.suites.formula import Formula

FRONT_POINTS = 1000


@dataclass(frozen=True, eq=False)
class MultiObjectiveProblem(Formula):
    """Maps points `(..., dim)` to values `(..., objectives)`."""

    objectives: int
    sample_front: Callable[[], Tensor]

    @cached_property
    def front(self) -> Tensor:
        """`(points, objectives)`: up to 1,000 points of the Pareto front. Optimizers never see it."""
        sample = self.sample_front()
        sample = sample[moocore.is_nondominated(sample.numpy())]
        return sample[torch.linspace(0, len(sample) - 1, min(len(sample), FRONT_POINTS)).round().long()]


def nested_products(onward: Tensor, last: Tensor) -> Tensor:
    """From two factors `(n, m - 1)` to `(n, m)`: objective i is m − i factors `onward`, then one `last`."""
    one = onward.new_ones(len(onward), 1)
    return (torch.cat([one, onward], 1).cumprod(1) * torch.cat([last, one], 1)).flip(1)


def simplex_points(objectives: int, most: int) -> Tensor:
    """At most `most` evenly spaced points with coordinates that sum to 1 (Das and Dennis, 1998).

    Where all of them would lie on the simplex's boundary, a second, inner layer fills what room is left.
    """
    if objectives == 1:
        return torch.ones(most, 1, dtype=torch.float64)
    outer = _lattice(objectives, most)
    if (outer == 0).any(1).all() and most - len(outer) >= objectives:
        return torch.cat([outer, (_lattice(objectives, most - len(outer)) + 1 / objectives) / 2])
    return outer


def _lattice(objectives: int, most: int) -> Tensor:
    steps = 1
    while math.comb(steps + objectives, objectives - 1) <= most:
        steps += 1
    places = steps + objectives - 1
    bars = np.array(list(combinations(range(places), objectives - 1)))
    return torch.tensor((np.diff(bars, axis=1, prepend=-1, append=places) - 1) / steps)


def sphere_points(objectives: int) -> Tensor:
    """Points of the unit sphere's positive part."""
    return torch.nn.functional.normalize(simplex_points(objectives, FRONT_POINTS), dim=1)


def cube_points(dim: int) -> Tensor:
    """The unit cube's corners, then Sobol's points: enough to leave 1,000 on a front with gaps."""
    corners = torch.cartesian_prod(*[torch.tensor([0.0, 1.0], dtype=torch.float64)] * dim).reshape(-1, dim)
    return torch.cat([corners, torch.tensor(qmc.Sobol(dim, scramble=False).random_base2(13))])
