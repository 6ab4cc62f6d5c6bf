"""Run a command, and end every process below it when it exits or when standard input closes.

    python _guard.py SCRATCH COMMAND...

The starter holds the other end of standard input, so its death, even by SIGKILL, closes it. The folder
SCRATCH is then removed too. This file is run by path and imports nothing of Branchwork, to start quickly.
"""

import ctypes
import os
import select
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import suppress

import psutil

_PR_SET_CHILD_SUBREAPER = 36


def _guard(scratch: str, command: list[str]) -> int:
    if sys.platform == "linux":  # orphans become our children, so that even a daemon stays in reach
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL, process_group=0)
    except OSError as error:
        print(f"cannot run {command[0]}: {error.strerror}", file=sys.stderr, flush=True)
        return 127
    exited, announce = os.pipe()
    threading.Thread(target=lambda: (child.wait(), os.close(announce)), daemon=True).start()
    closed = 0 in select.select([0, exited], [], [])[0]
    with suppress(ProcessLookupError):
        os.killpg(child.pid, signal.SIGKILL)
    status = child.wait()
    while descendants := psutil.Process().children(recursive=True):
        for process in descendants:
            with suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(descendants, timeout=1)
    if closed and not os.read(0, 1):  # a starter that is alive sends a byte first
        shutil.rmtree(scratch, ignore_errors=True)
    return status


if __name__ == "__main__":
    signal.pthread_sigmask(signal.SIG_SETMASK, [])  # Ray's workers block SIGINT
    # A dying Ray worker kills its direct children, so the guard is a grandchild.
    inner = os.fork()
    code = os.waitstatus_to_exitcode(os.waitpid(inner, 0)[1]) if inner else _guard(sys.argv[1], sys.argv[2:])
    os._exit(code if code >= 0 else 128 - code)
