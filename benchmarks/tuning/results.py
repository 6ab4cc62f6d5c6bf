"""A benchmark's results as a JSON Lines file, with a row for each search, task, seed and budget."""

import fcntl
import json
import time
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

Row = dict[str, Any]


def read_rows(path: Path) -> list[Row]:
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def add_missing(
    path: Path, run: Row, budgets: list[int], measure: Callable[[list[int]], Iterable[Row]]
) -> None:
    """Append what `measure` gives for the budgets that `run` lacks, unless another process is at it."""
    with path.with_suffix(".lock").open("a") as locks, path.open("a", buffering=1) as results:
        try:
            fcntl.lockf(locks, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, zlib.crc32(json.dumps(run).encode()))
        except (BlockingIOError, PermissionError):
            return
        done = {row["budget"] for row in read_rows(path) if run.items() <= row.items()}
        missing, start = [budget for budget in budgets if budget not in done], time.process_time()
        for row in measure(missing) if missing else ():
            line = json.dumps(run | row)
            results.write(line + "\n")
            print(f"{line} after {time.process_time() - start:.1f} s of CPU in this process", flush=True)
