"""A problem given by a formula on tensors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from branchwork.errors import UserError


@dataclass(frozen=True, eq=False)
class Formula:
    f: Callable[[Tensor], Tensor]
    """From points `(n, dim)` to values `(n,)`, or `(n, objectives)`."""
    bounds: Sequence[tuple[float, float]]
    optimum: float | None

    def __call__(self, x: Tensor, /) -> Tensor:
        values = self.f(as_rows(x, len(self.bounds)))
        return values.reshape(x.shape[:-1] + values.shape[1:])


def as_rows(x: Tensor, dim: int) -> Tensor:
    """Points `(..., dim)` as float64 `(n, dim)`. Raises a `UserError` if they have another dimension."""
    if x.shape[-1:] != (dim,):
        raise UserError(f"this problem takes points of shape (..., {dim}), not {tuple(x.shape)}")
    return x.to(torch.float64).reshape(-1, dim)
