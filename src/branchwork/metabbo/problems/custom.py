"""Users' own functions, and `ioh` problems, as `Problem`s."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from branchwork.errors import UserError


@dataclass(frozen=True, eq=False)
class _Function:
    f: Callable[[Any], Any]
    bounds: list[tuple[float, float]]
    optimum: float | None
    batched: bool

    def __call__(self, x: Tensor, /) -> Tensor:
        points = x.reshape(-1, x.shape[-1]).clone()  # a function may write into its argument
        returned = self.f(points) if self.batched else [_number(self.f(p)) for p in points.cpu().numpy()]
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
) -> _Function:
    """`f` takes one NumPy point and returns a number; with `batched`, a tensor `(n, dim)` and n numbers."""
    return _Function(f, _checked_bounds(bounds), optimum, batched)


def from_ioh(problem: Any) -> _Function:
    """A real-valued problem of IOHexperimenter. One that is to be maximised is negated."""
    sign = -1 if problem.meta_data.optimization_type.name == "MAX" else 1
    optimum = sign * problem.optimum.y
    return from_function(
        lambda points: [sign * value for value in problem(points.tolist())],
        zip(problem.bounds.lb, problem.bounds.ub, strict=True),
        optimum=optimum if math.isfinite(optimum) else None,
        batched=True,
    )


def _number(value: Any) -> float:
    try:
        return float(value.item() if hasattr(value, "item") else value)
    except (TypeError, ValueError, RuntimeError):
        raise UserError(f"the function should return one number, not {value!r:.60}") from None


def _checked_bounds(bounds: Iterable[Iterable[float]]) -> list[tuple[float, float]]:
    try:
        pairs = [(float(low), float(high)) for low, high in bounds]
    except (TypeError, ValueError):
        pairs = []
    if not pairs:
        raise UserError(f"bounds should be one (low, high) pair for each variable, not {bounds!r:.60}")
    for index, (low, high) in enumerate(pairs):
        if not (low <= high and math.isfinite(high - low)):
            raise UserError(f"bounds[{index}] should be finite with low <= high, not ({low}, {high})")
    return pairs
