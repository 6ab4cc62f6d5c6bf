"""Attention with heads of width four: torch's own as the reference, and a compiled kernel for the CPU."""

from typing import Any

import torch
from torch import Tensor

from branchwork.metabbo.learned.gleet import kernel


def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """Scaled dot-product attention. The inputs and the result are `(swarms, particles, width)`."""
    if q.is_cpu and q.dtype == torch.float32 and q.shape == k.shape and q.shape[1] <= kernel.LANES:
        dense = q.contiguous(), k.contiguous(), v.contiguous()
        attended: Tensor = _Compiled.apply(*dense)  # type: ignore[no-untyped-call]
        return attended
    return reference(q, k, v)


def reference(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    heads = (x.unflatten(2, (-1, kernel.HEAD)).transpose(1, 2) for x in (q, k, v))
    return torch.nn.functional.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)


class _Compiled(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        out, log_sums = torch.empty_like(q), q.new_empty(*q.shape[:2], q.shape[2] // kernel.HEAD)
        kernel.forward(*(x.detach().numpy() for x in (q, k, v, out, log_sums)))
        context.save_for_backward(q, k, v, out, log_sums)
        return out

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, ...]:
        d_out = gradients[0].contiguous()
        d_qkv = d_out.new_empty(3, *d_out.shape).unbind()
        kernel.backward(*(x.detach().numpy() for x in (*context.saved_tensors, d_out, *d_qkv)))
        return d_qkv
