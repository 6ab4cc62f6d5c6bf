"""Run a command, and end every process below it when it exits or when standard input closes.

    python -I -S _guard.py SCRATCH COMMAND...

The starter holds the other end of standard input, so its death, even by SIGKILL, closes it. The folder
SCRATCH is then removed too. Neither the guard nor the command hears a request to stop that is sent to all
processes at once, so that the starter can end them in order.
"""

import ctypes
import os
import signal
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress

STOP_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)
_PR_SET_CHILD_SUBREAPER = 36


def _guard(scratch: str, command: list[str]) -> int:
    adopt_orphans()
    child = spawn(command, blocked=STOP_SIGNALS)
    return supervise(child, scratch) if child else 127


def adopt_orphans() -> None:
    """Make orphaned descendants children of this process, so that even a daemon stays in reach."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def supervise(child: int, scratch: str) -> int:
    """Wait for `child`, or end it when standard input closes. Returns its status, or -N for signal N."""
    abandoned = threading.Event()

    def watch_the_starter() -> None:
        if not os.read(0, 1):  # one that is alive sends a byte before it closes
            abandoned.set()
        _kill(child)

    threading.Thread(target=watch_the_starter, daemon=True).start()
    while (ended := os.wait())[0] != child:
        pass
    _kill(-child)
    _end_orphans()
    if abandoned.is_set():
        import shutil

        shutil.rmtree(scratch, ignore_errors=True)
    return os.waitstatus_to_exitcode(ended[1])


def spawn(
    command: list[str], env: Mapping[str, str] = os.environ, blocked: tuple[int, ...] = ()
) -> int | None:
    """Start it in a process group of its own, without the signals that Ray blocks and Python ignores.

    Returns its id, or prints why it could not start and returns None.
    """
    try:
        return os.posix_spawnp(
            command[0],
            command,
            env,
            file_actions=[(os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0)],
            setpgroup=0,
            setsigmask=blocked,
            setsigdef=(*STOP_SIGNALS, signal.SIGPIPE, signal.SIGXFSZ),
        )
    except OSError as error:
        print(f"cannot run {command[0]}: {error.strerror}", file=sys.stderr, flush=True)
        return None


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
    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    # A dying Ray worker kills its direct children, so the guard is a grandchild.
    inner = os.fork()
    code = os.waitstatus_to_exitcode(os.waitpid(inner, 0)[1]) if inner else _guard(sys.argv[1], sys.argv[2:])
    os._exit(code if code >= 0 else 128 - code)
