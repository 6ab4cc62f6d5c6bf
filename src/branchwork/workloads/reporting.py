"""Reporting a point of a learning curve, and waiting to hear whether to go on.

A worker that can have its stage stopped puts two named pipes in the scratch folder. The stage's process
writes a byte to one and reads the answer from the other. `execution.following` is the worker's side.
"""

import json
import os
import select
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import SupportsFloat

QUESTIONS_PIPE, ANSWERS_PIPE = "questions.pipe", "answers.pipe"
WILL_ASK, ASK = b"w", b"?"
"""The first comes before the first point, so that the worker lets this process end by itself."""
GO_ON, STOP = b"g", b"s"
CLEANED_UP_FILE = "cleaned-up"
"""Beside the request: the workload was stopped at a report, and has left no thread that may be saving."""
_LONGEST_WAIT_SECONDS = 30.0


class StoppedEarly(SystemExit):
    """Ends the workload at a report. Libraries that handle errors let a `SystemExit` pass."""


class _Pipes:
    """Only the process that created this uses it. Its threads take turns."""

    def __init__(self, root: Path) -> None:
        """Raises an OSError if no worker is listening."""
        self.pid, self.is_stopped = os.getpid(), False
        self._questions = os.open(root / QUESTIONS_PIPE, os.O_WRONLY | os.O_NONBLOCK)
        self._answers = os.open(root / ANSWERS_PIPE, os.O_RDONLY | os.O_NONBLOCK)
        self._poll, self._turn = select.poll(), threading.RLock()
        self._poll.register(self._answers, select.POLLIN)
        self._has_announced = self._is_answer_late = self._has_raised = False

    def announce(self) -> None:
        if not self._has_announced:
            self._has_announced = True
            with suppress(OSError):
                os.write(self._questions, WILL_ASK)

    def ask(self) -> bool:
        """Whether to stop. While an answer is overdue, or once the worker has gone, this does not wait."""
        with self._turn, suppress(OSError):
            if self._is_answer_late:
                self._hear(0)
            if not (self._is_answer_late or self.is_stopped):
                self._is_answer_late = True
                os.write(self._questions, ASK)
                self._hear(_LONGEST_WAIT_SECONDS)
        return self.is_stopped

    def leave(self) -> None:
        """Raise `StoppedEarly`, unless the caller is cleaning up after it. Exit if it was swallowed."""
        if threading.current_thread() is not threading.main_thread():
            raise StoppedEarly
        if not self._has_raised:
            self._has_raised = True
            raise StoppedEarly
        if sys.exception() is None:
            with suppress(OSError, ValueError):
                sys.stdout.flush()
            os._exit(0)

    def _hear(self, seconds: float) -> None:
        if self._poll.poll(seconds * 1000) and (answer := os.read(self._answers, 1)):
            self.is_stopped, self._is_answer_late = answer == STOP, False
            if self.is_stopped:
                threading.excepthook = partial(_unless_stopped, threading.excepthook)


def _unless_stopped(
    hook: Callable[[threading.ExceptHookArgs], object], raised: threading.ExceptHookArgs
) -> None:
    """Lets a thread that is stopped at a report end without a traceback."""
    if raised.exc_type is not StoppedEarly:
        hook(raised)


_opened: list[_Pipes] = []


@contextmanager
def stoppable(root: Path) -> Iterator[None]:
    """A report may end this block, if the worker of the scratch folder `root` answers reports."""
    with suppress(OSError):
        _opened[:] = [_Pipes(root)]
    try:
        yield
    except StoppedEarly:
        if all(each.daemon or each is threading.main_thread() for each in threading.enumerate()):
            (root / CLEANED_UP_FILE).touch()


def report_point(progress: Path, point: Mapping[str, SupportsFloat], *, waits: bool = True) -> None:
    """Append `point` to the file `progress`. If it `waits`, raises `StoppedEarly` when the run is stopped."""
    line, pipes = json.dumps({name: float(value) for name, value in point.items()}), _own_pipes()
    if not is_stopped():
        if pipes:
            pipes.announce()
        with progress.open("ab", buffering=0) as lines:
            lines.write(f"{line}\n".encode())
    if waits and pipes and pipes.ask():
        pipes.leave()


def should_stop() -> bool:
    """Ask whether the run is stopped at the points that it has reported."""
    if pipes := _own_pipes():
        pipes.announce()
    return bool(pipes and pipes.ask())


def is_stopped() -> bool:
    """Whether this process has been told to stop."""
    return bool((pipes := _own_pipes()) and pipes.is_stopped)


def _own_pipes() -> _Pipes | None:
    """A forked child has none, since it could take an answer that is meant for its parent."""
    return _opened[0] if _opened and _opened[0].pid == os.getpid() else None
