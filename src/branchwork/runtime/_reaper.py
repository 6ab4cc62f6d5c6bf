"""When standard input closes, end some processes that others started, and remove a folder.

python _reaper.py SCRATCH PID...
"""

import shutil
import sys
from contextlib import suppress

import psutil

if __name__ == "__main__":
    wanted = set(map(int, sys.argv[2:]))
    doomed = [process for process in psutil.process_iter() if process.pid in wanted]
    sys.stdin.buffer.read()
    for process in doomed:
        with suppress(psutil.Error):
            process.kill()  # psutil spares a later process that has the same id
    psutil.wait_procs(doomed, timeout=2)
    shutil.rmtree(sys.argv[1], ignore_errors=True)
