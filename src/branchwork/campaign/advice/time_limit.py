"""Running calls on a thread of their own, so that the caller can stop waiting for one that hangs."""

import weakref
from collections.abc import Callable
from concurrent.futures import Future, wait
from queue import SimpleQueue
from threading import Thread
from typing import Any, TypeVar

from branchwork.config.units import seconds

T = TypeVar("T")
_Call = tuple[Callable[[], Any], Future[Any]]


class TimeoutExpired(Exception):
    """A call did not return within its time limit."""


class TimeLimit:
    """Runs all calls on one daemon thread. An executor's threads would keep the process from exiting."""

    def __init__(self, name: str, timeout: str) -> None:
        """`name` names the thread. Raises a UserError unless `timeout` is a duration, such as "1m"."""
        self._timeout, self._seconds = timeout, seconds(timeout)
        self._calls: SimpleQueue[_Call | None] = SimpleQueue()
        Thread(target=_serve, args=[self._calls], name=name, daemon=True).start()
        weakref.finalize(self, self._calls.put, None)

    def run(self, work: Callable[[], T]) -> T:
        """Return or raise as `work()` does. Raises TimeoutExpired if it has not done so in time."""
        result: Future[T] = Future()
        self._calls.put((work, result))
        if not wait([result], self._seconds).done:
            raise TimeoutExpired(f"no answer within {self._timeout}; if it needs longer, raise its `timeout`")
        return result.result()


def _serve(calls: SimpleQueue[_Call | None]) -> None:
    for work, result in iter(calls.get, None):
        try:
            result.set_result(work())
        except BaseException as error:
            result.set_exception(error)
        del work, result  # they refer to the TimeLimit, and this thread ends only once that is collected
