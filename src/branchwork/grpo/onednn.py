"""Linear layers through oneDNN, for passes on a CPU that need no gradient.

PyTorch gives float32 products to MKL, which runs at half speed on AMD processors. The operator used here
is the one that `torch.compile` emits, and needs no compiler.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

_FEWEST_PRODUCTS = 2**21  # below this, preparing a new shape costs more than is saved


def replaceable_layers(model: nn.Module) -> list[nn.Linear]:
    """The plain float32 layers on a CPU, if this build of PyTorch has both libraries."""
    if not (torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()):
        return []
    plain = [layer for layer in model.modules() if type(layer) is nn.Linear and "forward" not in vars(layer)]
    return [layer for layer in plain if layer.weight.is_cpu and layer.weight.dtype == torch.float32]


@contextmanager
def through_onednn(layers: list[nn.Linear]) -> Iterator[None]:
    """Results change by rounding only."""
    for layer in layers:
        vars(layer)["forward"] = partial(_forward, layer)
    try:
        yield
    finally:
        for layer in layers:
            del vars(layer)["forward"]


def _forward(layer: nn.Linear, inputs: Tensor) -> Any:
    if inputs.numel() * layer.out_features < _FEWEST_PRODUCTS:
        return nn.Linear.forward(layer, inputs)
    return torch.ops.mkldnn._linear_pointwise(inputs, layer.weight, layer.bias, "none", [], "")
