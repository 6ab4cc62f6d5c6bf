"""Running one process within limits on time, memory and disk."""

import errno
import os
import re
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from io import BufferedReader
from pathlib import Path
from typing import NamedTuple

import psutil

from branchwork.config.units import seconds, size_in_bytes
from branchwork.errors import UserError
from branchwork.runtime.processes import describe_exit, guarded
from branchwork.workloads.research.options import ResearchOptions
from branchwork.workloads.research.running.disk import DiskUse
from branchwork.workloads.research.running.printed import Printed

_EXCEPTION = re.compile(r"^  File .*\n(?:  .*\n)*([\w.]+(?:: .*)?)$", re.MULTILINE)
"""The line that ends a Python traceback. Its message may go on for more lines."""
_UNBLOCK_SIGNALS = """
import os, signal, sys
signal.pthread_sigmask(signal.SIG_SETMASK, ())
for number in (signal.SIGPIPE, signal.SIGXFSZ):
    signal.signal(number, signal.SIG_DFL)
os.execvp(sys.argv[1], sys.argv[1:])
"""
"""`guarded` blocks SIGTERM, but a `multiprocessing.Pool` ends its workers with that, and would hang."""
_TICK = 0.1
_REST = 5
"""After measuring, wait this many times as long as that took, since there may be very many files."""


class Crash(UserError):
    """The candidate has failed. The message is fit for the model if it ran on training items."""

    def __init__(self, cause: str, output: str = "") -> None:
        raised = _EXCEPTION.findall(output) or output.splitlines()
        super().__init__(f"{cause}: {raised[-1].strip():.300}" if raised else cause)
        self.cause, self.output = cause, output


class RunFailed(Crash):
    """A process exited with an error or broke a limit. `cause` quotes nothing that it wrote."""


class Finished(NamedTuple):
    output: str
    """The beginning and the end of what it printed, fit for a prompt."""
    seconds: float


def memory_limit(options: ResearchOptions) -> int:
    return size_in_bytes(options.memory) if options.memory else psutil.virtual_memory().total // 2


def run_limited(
    title: str,
    command: Sequence[str],
    folder: Path,
    variables: Mapping[str, str],
    scratch: Path,
    options: ResearchOptions,
    *,
    rewrite: Callable[[str], str],
    disk: DiskUse | None = None,
    on_output: Callable[[bytes], object] | None = None,
    timeouts: int = 1,
) -> Finished:
    """Its output goes to the stage's log, and nothing that it started outlives it.

    The output that is returned or raised has passed through `rewrite`.

    Raises:
        RunFailed: It failed, or broke a limit.
    """
    printed, began = Printed(), time.monotonic()
    deadline, limit, fault = began + timeouts * seconds(options.timeout), memory_limit(options), None
    too_much, due = f"wrote more than {options.disk}, which is workload.disk", began
    command = [sys.executable, "-I", "-S", "-c", _UNBLOCK_SIGNALS, *command]
    with guarded(command, cwd=folder, env=variables, scratch=scratch, output=subprocess.PIPE) as process:
        assert process.stdout is not None
        output = BufferedReader(process.stdout)  # type: ignore[type-var]
        reader = threading.Thread(target=_forward, args=(output, printed, on_output), daemon=True)
        reader.start()
        while fault is None and not _ends_soon(process):
            if (now := time.monotonic()) > deadline:
                times = f"{timeouts} times " * (timeouts > 1)
                fault = f"was ended after {times}{options.timeout}, which is {times}workload.timeout"
            elif now >= due:
                members = _descendants(process.pid)
                if _holds_more_memory(members, limit):
                    fault = f"was ended for using more than {limit / 1e9:.3g} GB, which is workload.memory"
                elif disk and disk.is_over(member.pid for member in members):
                    fault = too_much
                due = now + _REST * (time.monotonic() - now)
    took = time.monotonic() - began
    reader.join(5)
    shown = printed.shown(rewrite)
    was_refused = process.returncode and (
        os.strerror(errno.EFBIG) in shown or process.returncode == 128 + signal.SIGXFSZ
    )
    if not fault and disk and (was_refused or disk.is_over()):
        fault = too_much
    if fault := fault or describe_exit(process.returncode):
        raise RunFailed(f"{title} {fault}", shown)
    return Finished(shown, took)


def _ends_soon(process: subprocess.Popen[bytes]) -> bool:
    with suppress(subprocess.TimeoutExpired):
        process.wait(_TICK)
    return process.returncode is not None


def _forward(output: BufferedReader, printed: Printed, on_output: Callable[[bytes], object] | None) -> None:
    with output:
        while chunk := output.read1():
            sys.stdout.buffer.write(chunk)
            sys.stdout.buffer.flush()
            if on_output:
                on_output(chunk)
            printed.write(chunk)


def _descendants(pid: int) -> list[psutil.Process]:
    with suppress(psutil.Error):
        return psutil.Process(pid).children(recursive=True)
    return []


def _holds_more_memory(members: Sequence[psutil.Process], limit: int) -> bool:
    """A page that forked workers share counts once. That is slow to measure, so a quick bound comes first."""
    resident = {}
    for member in members:
        with suppress(psutil.Error):
            resident[member] = member.memory_info().rss
    if sum(resident.values()) > limit:
        for member in resident:
            try:
                resident[member] = getattr(member.memory_full_info(), "pss", resident[member])
            except psutil.NoSuchProcess:
                resident[member] = 0
            except psutil.AccessDenied:
                continue
    return sum(resident.values()) > limit
