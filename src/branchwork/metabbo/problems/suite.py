"""BBOB problems, alone or as one batched objective."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby

import numpy as np
import torch
from pydantic import ValidationError
from torch import Tensor

from branchwork.config.base import explain
from branchwork.errors import UserError
from branchwork.metabbo.items import Item
from branchwork.metabbo.problems.functions import FUNCTIONS, Instances
from branchwork.metabbo.problems.instances import draw, optimal_value
from branchwork.metabbo.problems.protocol import Objective
from branchwork.metabbo.problems.variants import distort


@dataclass(frozen=True)
class Bbob:
    item: Item

    @property
    def bounds(self) -> list[tuple[float, float]]:
        return [(-5.0, 5.0)] * self.item.dim

    @property
    def optimum(self) -> float:
        return optimal_value(self.item.function, self.item.instance)

    def __call__(self, x: Tensor, /) -> Tensor:
        if x.shape[-1:] != (self.item.dim,):
            raise UserError(
                f"this problem takes points of shape (..., {self.item.dim}), not {tuple(x.shape)}"
            )
        points = x.to(torch.float64).reshape(1, -1, self.item.dim)
        return _single_objective(self.item, x.device)(points).reshape(x.shape[:-1])


def bbob(function: int, instance: int, dim: int) -> Bbob:
    """COCO's problem of that number, instance and dimension."""
    try:
        return Bbob(Item(function=function, instance=instance, dim=dim))
    except ValidationError as error:
        raise explain(error) from None


def batched_objective(items: Sequence[Item], device: torch.device) -> Objective:
    """Row i of the points goes to item i. All rows of one function are evaluated in one call."""
    errors: Callable[[Tensor], Tensor] = _Errors(items, device)
    if any(item.variant for item in items):
        errors = distort(errors, items, device)
    optima = torch.tensor([[Bbob(item).optimum] for item in items], dtype=torch.float64, device=device)
    return lambda x: errors(x) + optima


@lru_cache(maxsize=256)
def _single_objective(item: Item, device: torch.device) -> Objective:
    return batched_objective([item], device)


class _Errors:
    def __init__(self, items: Sequence[Item], device: torch.device) -> None:
        order = sorted(range(len(items)), key=lambda row: items[row].function)
        groups = [list(group) for _, group in groupby((items[row] for row in order), lambda i: i.function)]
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


def stack_instances(items: Sequence[Item], device: torch.device) -> Instances:
    drawn = [draw(item.function, item.instance, item.dim) for item in items]
    # A vector becomes a row and a matrix is transposed, since points are rows.
    stacked = {name: np.stack([np.atleast_2d(one[name].T) for one in drawn]) for name in drawn[0]}
    return Instances(**{name: torch.as_tensor(a, device=device).contiguous() for name, a in stacked.items()})
