"""Users' own functions, and `ioh` problems, as `Problem`s."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from branchwork.errors import UserError
from branchwork.metabbo.arguments import checked_bounds, number, numbers


@dataclass(frozen=True, eq=False)
class _WrappedFunction:
    f: Callable[[Any], Any]
    bounds: list[tuple[float, float]]
    optimum: float | None
    batched: bool

    def __call__(self, x: Tensor, /) -> Tensor:
        points = x.reshape(-1, x.shape[-1]).clone()  # a function may write into its argument
        returned = (
            self.f(points) if self.batched else np.array([number(self.f(p)) for p in points.cpu().numpy()])
        )
        if not isinstance(returned, Tensor) or returned.is_complex():
            returned = numbers(returned, "the function should return one number for each point")
        values = torch.as_tensor(returned, dtype=torch.float64, device=x.device).detach()
        if values.numel() != len(points):
            raise UserError(f"the function returned {values.numel()} values for {len(points)} points")
        return values.reshape(x.shape[:-1])


def from_function(
    f: Callable[[Any], Any],
    bounds: Iterable[Iterable[float]],
    *,
    optimum: float | None = None,
    batched: bool = False,
) -> _WrappedFunction:
    """`f` takes one NumPy point and returns a number; with `batched`, a tensor `(n, dim)` and n numbers."""
    return _WrappedFunction(f, checked_bounds(bounds), optimum, batched)


def from_ioh(problem: Any) -> _WrappedFunction:
    """A real-valued problem of IOHexperimenter. One that is to be maximised is negated."""
    sign = -1 if problem.meta_data.optimization_type.name == "MAX" else 1
    optimum = sign * problem.optimum.y
    return from_function(
        lambda points: [sign * value for value in problem(points.tolist())],
        zip(problem.bounds.lb, problem.bounds.ub, strict=True),
        optimum=optimum if math.isfinite(optimum) else None,
        batched=True,
    )
