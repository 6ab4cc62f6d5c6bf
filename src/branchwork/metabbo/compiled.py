"""Compiling inner loops with Numba."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba

_Function = TypeVar("_Function", bound=Callable[..., Any])

# All of fast math but the assumptions that no value is NaN or infinite.
_FAST_MATH = {"reassoc", "contract", "arcp", "nsz", "afn"}


def compiled(function: _Function) -> _Function:
    """The function as machine code, which is cached on disk. Its sums may be reordered."""
    made: _Function = numba.njit(fastmath=_FAST_MATH, cache=True, nogil=True, error_model="numpy")(function)
    return made
