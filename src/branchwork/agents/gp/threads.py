"""Running linear algebra on one thread.

On matrices as small as an agent's, BLAS threads spend their time waiting for each other. On a busy machine
that costs many times the CPU of the work itself.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from threading import Lock
from typing import Any

_changing = Lock()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Limit NumPy's BLAS library to one thread, and restore its setting afterwards.

    A setting may belong to the whole process. So a library that is already limited is left alone: otherwise,
    of two agents on different threads, the one that ends last could restore the other's limit for good.
    """
    libraries = _libraries()
    with ExitStack() as stack:
        with _changing:
            if paths := [each.filepath for each in libraries.lib_controllers if each.get_num_threads() != 1]:
                stack.enter_context(libraries.select(filepath=paths).limit(limits=1))
        yield


@cache
def _libraries() -> Any:
    """The BLAS libraries loaded by the first call, NumPy's among them. Finding them takes milliseconds."""
    from threadpoolctl import ThreadpoolController  # type: ignore[import-untyped]

    return ThreadpoolController().select(user_api="blas")
