"""Child processes that cannot outlive this one, and leave no descendants."""

import shutil
import signal
import subprocess
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import psutil

_GUARD = Path(__file__).with_name("_guard.py")
_REAPER = Path(__file__).with_name("_reaper.py")

OWN_PYTHON = "branchwork-python"
"""As the program, the interpreter that Branchwork runs on, whether or not its environment is activated."""
SCRIPT_SUFFIXES = (".py", ".sh", ".r", ".jl", ".js", ".rb", ".pl", ".lua")
_OTHER_SOURCES = (
    ".bash",
    ".mjs",
    ".ts",
    ".m",
    ".pyx",
    ".c",
    ".h",
    ".cc",
    ".cpp",
    ".cu",
    ".rs",
    ".go",
    ".java",
)
SOURCE_SUFFIXES = (*SCRIPT_SUFFIXES, *_OTHER_SOURCES)


def on_this_machine(command: Sequence[str]) -> list[str]:
    """`command`, with this interpreter for `branchwork-python`, and for `python` where the path has none."""
    program, *rest = command
    if program == OWN_PYTHON or (program in ("python", "python3") and not shutil.which(program)):
        program = sys.executable
    return [program, *rest]


def describe_exit(status: int) -> str | None:
    if status == 128 + signal.SIGKILL:
        return "was killed (SIGKILL), most likely for running out of memory"
    if status - 128 in list(signal.Signals):
        return f"was ended by {signal.Signals(status - 128).name} (status {status})"
    return f"exited with status {status}" if status else None


@contextmanager
def guarded(
    command: Sequence[str], *, cwd: Path, env: Mapping[str, str], scratch: Path, output: int | IO[bytes]
) -> Iterator[subprocess.Popen[bytes]]:
    """Run `command` until it exits or the block ends. Death by signal N reads as status 128 + N.

    If this process is killed, the command's whole tree ends and the folder `scratch` is removed.
    """
    process = subprocess.Popen(
        [sys.executable, "-I", "-S", _GUARD, scratch, *command],
        cwd=cwd,
        env=env,
        stdin=subprocess.PIPE,
        stdout=output,
        stderr=subprocess.STDOUT,
        bufsize=0,
        process_group=0,  # Ctrl-C reaches this process only, which then ends its children in order
    )
    assert process.stdin is not None
    try:
        yield process
    finally:
        with suppress(BrokenPipeError), process.stdin:
            process.stdin.write(b"!")
        process.wait()


@contextmanager
def bound_to_this_process(processes: Iterable[psutil.Process], scratch: Path) -> Iterator[None]:
    """If this process is killed within the block, those processes end and `scratch` is removed."""
    command = [sys.executable, "-P", str(_REAPER), str(scratch), *(str(each.pid) for each in processes)]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, process_group=0
    ) as watcher:
        try:
            yield
        finally:
            watcher.kill()
