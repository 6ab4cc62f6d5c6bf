"""Running linear algebra on one thread.

On matrices as small as an agent's, BLAS threads spend their time waiting for each other. On a busy machine
that costs many times the CPU of the work itself.
"""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from threading import Lock
from typing import Any

_changing = Lock()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Limit the BLAS libraries of NumPy and SciPy to one thread, and restore their settings afterwards.

    A setting may belong to the whole process. So a library that is already limited is left alone: otherwise,
    of two agents on different threads, the one that ends last could restore the other's limit for good.
    """
    libraries = _libraries("scipy.linalg" in sys.modules)
    with ExitStack() as stack:
        with _changing:
            if paths := [each.filepath for each in libraries.lib_controllers if each.get_num_threads() != 1]:
                stack.enter_context(libraries.select(filepath=paths).limit(limits=1))
        yield


@cache
def _libraries(scipy_is_loaded: bool) -> Any:
    """Finding them takes milliseconds, so it is repeated only once SciPy has loaded a BLAS of its own."""
    from threadpoolctl import ThreadpoolController  # type: ignore[import-untyped]

    return ThreadpoolController().select(user_api="blas")
