"""Running one process within a time and a memory limit."""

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

_TAIL_BYTES = 4000
_TICK = 0.1


class Crash(UserError):
    """The candidate has failed. The message is fit for the model if it ran on training items."""

    def __init__(self, cause: str, output: str = "") -> None:
        super().__init__(f"{cause}: {output.splitlines()[-1].strip():.300}" if output else cause)
        self.cause, self.output = cause, output


class Finished(NamedTuple):
    output: str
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
    on_output: Callable[[bytes], object] | None = None,
    timeouts: int = 1,
) -> Finished:
    """Its output goes to the stage's log, and nothing that it started outlives it. Raises Crash."""
    tail, began = bytearray(), time.monotonic()
    deadline, limit, fault = began + timeouts * seconds(options.timeout), memory_limit(options), None
    with guarded(command, cwd=folder, env=variables, scratch=scratch, output=subprocess.PIPE) as process:
        assert process.stdout is not None
        output = BufferedReader(process.stdout)  # type: ignore[type-var]
        reader = threading.Thread(target=_forward, args=(output, tail, on_output), daemon=True)
        reader.start()
        while fault is None and not _ends_soon(process):
            if time.monotonic() > deadline:
                fault = f"was ended after {options.timeout}, which is workload.timeout"
            elif _memory(process.pid) > limit:
                fault = f"was ended for using more than {limit / 1e9:.3g} GB, which is workload.memory"
    reader.join(5)
    printed = tail.decode(errors="replace").replace(f"{folder}/", "").strip()
    if fault := fault or describe_exit(process.returncode):
        raise Crash(f"{title} {fault}", printed)
    return Finished(printed, time.monotonic() - began)


def _ends_soon(process: subprocess.Popen[bytes]) -> bool:
    with suppress(subprocess.TimeoutExpired):
        process.wait(_TICK)
    return process.returncode is not None


def _forward(output: BufferedReader, tail: bytearray, on_output: Callable[[bytes], object] | None) -> None:
    with output:
        while chunk := output.read1():
            sys.stdout.buffer.write(chunk)
            sys.stdout.buffer.flush()
            if on_output:
                on_output(chunk)
            tail[:] = (tail + chunk)[-_TAIL_BYTES:]


def _memory(pid: int) -> int:
    total = 0
    with suppress(psutil.Error):
        for member in psutil.Process(pid).children(recursive=True):
            with suppress(psutil.Error):
                total += member.memory_info().rss
    return total
