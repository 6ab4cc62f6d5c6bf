"""BBOB problems, alone or as one batched objective."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from branchwork.errors import UserError
from branchwork.metabbo.problems.functions import FUNCTIONS, Instances
from branchwork.metabbo.problems.instances import draw, optimal_value
from branchwork.metabbo.problems.key import ProblemKey
from branchwork.metabbo.problems.protocol import Objective
from branchwork.metabbo.problems.variants import distort


@dataclass(frozen=True)
class Bbob:
    key: ProblemKey

    @property
    def bounds(self) -> list[tuple[float, float]]:
        return [(-5.0, 5.0)] * self.key.dim

    @property
    def optimum(self) -> float:
        return optimal_value(self.key.function, self.key.instance)

    def __call__(self, x: Tensor, /) -> Tensor:
        if x.shape[-1:] != (self.key.dim,):
            raise UserError(f"this problem takes points of shape (..., {self.key.dim}), not {tuple(x.shape)}")
        points = x.to(torch.float64).reshape(1, -1, self.key.dim)
        return _single_objective(self.key, x.device)(points).reshape(x.shape[:-1])


def batched_objective(keys: Sequence[ProblemKey], device: torch.device) -> Objective:
    """Row i of the points goes to problem i. All rows of one function are evaluated in one call."""
    errors: Callable[[Tensor], Tensor] = _Errors(keys, device)
    if any(key.variant for key in keys):
        errors = distort(errors, keys, device)
    optima = torch.tensor([[Bbob(key).optimum] for key in keys], dtype=torch.float64, device=device)
    return lambda x: errors(x) + optima


@lru_cache(maxsize=256)
def _single_objective(key: ProblemKey, device: torch.device) -> Objective:
    return batched_objective([key], device)


class _Errors:
    def __init__(self, keys: Sequence[ProblemKey], device: torch.device) -> None:
        order = sorted(range(len(keys)), key=lambda row: keys[row].function)
        groups = [list(group) for _, group in groupby((keys[row] for row in order), lambda i: i.function)]
        self._order = torch.tensor(order, device=device)
        self._inverse = self._order.argsort()
        self._sizes = [len(group) for group in groups]
        self._functions = [(FUNCTIONS[group[0].function], stack_instances(group, device)) for group in groups]

    def __call__(self, x: Tensor) -> Tensor:
        if len(self._functions) == 1:
            function, instances = self._functions[0]
            return function(x, instances)
        parts = zip(x.index_select(0, self._order).split(self._sizes), self._functions, strict=True)
        errors = torch.cat([function(points, instances) for points, (function, instances) in parts])
        return errors.index_select(0, self._inverse)


def stack_instances(keys: Sequence[ProblemKey], device: torch.device) -> Instances:
    drawn = [draw(key.function, key.instance, key.dim) for key in keys]
    # A vector becomes a row and a matrix is transposed, since points are rows.
    stacked = {name: np.stack([np.atleast_2d(one[name].T) for one in drawn]) for name in drawn[0]}
    return Instances(**{name: torch.as_tensor(a, device=device).contiguous() for name, a in stacked.items()})
