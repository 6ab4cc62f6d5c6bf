"""Where tensors live, and how many threads work on them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from branchwork.errors import UserError

Device = Literal["cpu", "cuda"]


def require_device(name: str) -> None:
    import torch

    if torch.device(name).type == "cuda" and not torch.cuda.is_available():
        raise UserError("the device is cuda, but torch finds no GPU here")


@contextmanager
def one_thread() -> Iterator[None]:
    """Sums come out in one order, whatever the machine's size."""
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
