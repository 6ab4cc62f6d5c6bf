"""Where tensors live."""

from typing import Literal

from branchwork.errors import UserError

Device = Literal["cpu", "cuda"]


def require_device(name: str) -> None:
    import torch

    if torch.device(name).type == "cuda" and not torch.cuda.is_available():
        raise UserError("the device is cuda, but torch finds no GPU here")
