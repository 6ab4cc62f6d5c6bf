"""Calling an agent so that whatever goes wrong is an error with the agent's name on it."""

import traceback
import weakref
from collections.abc import Callable
from concurrent.futures import Future, wait
from pathlib import Path
from queue import SimpleQueue
from threading import Thread
from typing import Any, TypeVar

from branchwork.config.units import seconds
from branchwork.errors import UserError

T = TypeVar("T")
_Job = tuple[Callable[[], Any], Future[Any]]


class _NoAnswer(Exception):
    """The time limit passed."""


class Guard:
    """With a `timeout`, calls run on one daemon thread, which a call that hangs takes with it."""

    def __init__(self, name: str, timeout: str | None) -> None:
        self._name, self._timeout = name, timeout
        self._jobs: SimpleQueue[_Job | None] = SimpleQueue()
        self.fault: UserError | None = None
        if timeout:
            Thread(target=_serve, args=[self._jobs], name=f"agent {name}", daemon=True).start()
            weakref.finalize(self, self._jobs.put, None)

    def call(self, doing: str, work: Callable[[], T]) -> T:
        """After one fault the agent's state is unknown, and every later call repeats the error."""
        if self.fault:
            raise self.fault
        try:
            return self._within_limit(work, self._timeout) if self._timeout else work()
        except (Exception, SystemExit) as error:
            self.fault = UserError(f"the agent {self._name} failed in {doing}: {_cause(error)}")
            raise self.fault from error

    def build(self, work: Callable[[], T]) -> T:
        """As `call`, but for errors in the campaign file, which already say where they are."""
        try:
            return self.call("starting", work)
        except UserError as fault:
            cause = fault.__cause__
            raise (cause if isinstance(cause, UserError) else fault) from None

    def _within_limit(self, work: Callable[[], T], timeout: str) -> T:
        result: Future[T] = Future()
        self._jobs.put((work, result))
        if not wait([result], seconds(timeout)).done:
            raise _NoAnswer(f"no answer within {timeout}; if it needs longer, raise its `timeout`")
        return result.result()


def _serve(jobs: SimpleQueue[_Job | None]) -> None:
    for work, result in iter(jobs.get, None):
        try:
            result.set_result(work())
        except BaseException as error:
            result.set_exception(error)
        del work, result  # they lead back to the guard, whose end stops this thread


def _cause(error: BaseException) -> str:
    if isinstance(error, UserError | _NoAnswer):
        return str(error)
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__}: {error} ({Path(frame.filename).name}, line {frame.lineno})"
