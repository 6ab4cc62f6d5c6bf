"""Run a command, and end every process below it when it exits or when standard input closes.

    python -I -S _guard.py SCRATCH COMMAND...

The starter holds the other end of standard input, so its death, even by SIGKILL, closes it. The folder
SCRATCH is then removed too. This runs twice an experiment, so it imports as little as it can.
"""

import ctypes
import os
import signal
import sys
import threading
from contextlib import suppress

_PR_SET_CHILD_SUBREAPER = 36


def _guard(scratch: str, command: list[str]) -> int:
    if sys.platform == "linux":  # orphans become our children, so that even a daemon stays in reach
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        child = _spawn(command)
    except OSError as error:
        print(f"cannot run {command[0]}: {error.strerror}", file=sys.stderr, flush=True)
        return 127
    abandoned = threading.Event()

    def watch_the_starter() -> None:
        if not os.read(0, 1):  # one that is alive sends a byte before it closes
            abandoned.set()
        _kill(-child)

    threading.Thread(target=watch_the_starter, daemon=True).start()
    while (ended := os.wait())[0] != child:
        pass
    _kill(-child)
    _end_orphans()
    if abandoned.is_set():
        import shutil

        shutil.rmtree(scratch, ignore_errors=True)
    return os.waitstatus_to_exitcode(ended[1])


def _spawn(command: list[str]) -> int:
    """In a process group of its own, without the signals that Ray blocks and Python ignores."""
    return os.posix_spawnp(
        command[0],
        command,
        os.environ,
        file_actions=[(os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0)],
        setpgroup=0,
        setsigmask=(),
        setsigdef=(signal.SIGINT, signal.SIGPIPE, signal.SIGXFSZ),
    )


def _end_orphans() -> None:
    """As each one dies its own children become ours, until waiting finds that there are none."""
    with suppress(ChildProcessError):
        while True:
            if os.waitpid(-1, os.WNOHANG)[0] == 0:
                for pid in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208
                    with suppress(ChildProcessError):  # not ours
                        if os.waitpid(int(pid), os.WNOHANG)[0] == 0:
                            _kill(int(pid))
                            os.waitpid(int(pid), 0)


def _kill(pid: int) -> None:
    """A negative id names a process group."""
    with suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)


if __name__ == "__main__":
    # A dying Ray worker kills its direct children, so the guard is a grandchild.
    inner = os.fork()
    code = os.waitstatus_to_exitcode(os.waitpid(inner, 0)[1]) if inner else _guard(sys.argv[1], sys.argv[2:])
    os._exit(code if code >= 0 else 128 - code)
