"""Sharing a machine's GPUs between stages."""

import fcntl
import json
import os
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import NamedTemporaryFile, gettempdir

from branchwork.errors import UserError


def choose_gpus(asked: float, count: int, load: dict[str, float]) -> list[str] | None:
    """The devices for a stage, or None while they are taken. Fractions fill a GPU before they use another."""
    needed, share = max(1, int(asked)), min(asked, 1)
    free = [gpu for gpu in map(str, range(count)) if load.get(gpu, 0) + share <= 1 + 1e-9]
    return sorted(free, key=lambda gpu: -load.get(gpu, 0))[:needed] if len(free) >= needed else None


@contextmanager
def claiming_gpus(asked: float, devices: Sequence[str]) -> Iterator[list[str]]:
    """Wait for some of `devices`, and hold them against this user's other processes on this machine.

    A claim is a locked file, so it ends with its process. With no `devices` nothing is held, since the
    machine may have an accelerator of another kind.

    Raises:
        UserError: There are fewer devices than `asked`.
    """
    if not asked or not devices:
        yield []
        return
    if asked > len(devices):
        raise UserError(f"a stage asks for {asked:g} GPUs, and its worker has {len(devices)}")
    (folder := Path(gettempdir(), f"branchwork-gpus-{os.getuid()}")).mkdir(mode=0o700, exist_ok=True)
    with NamedTemporaryFile("w", dir=folder, suffix=".claim") as claim:
        while True:
            with (folder / "choosing").open("w") as turn:
                fcntl.flock(turn, fcntl.LOCK_EX)
                load = _claimed(folder)
                by_index = {str(index): load[device] for index, device in enumerate(devices)}
                if indices := choose_gpus(asked, len(devices), by_index):
                    chosen = [devices[int(index)] for index in indices]
                    print(json.dumps(dict.fromkeys(chosen, min(asked, 1))), file=claim, flush=True)
                    fcntl.flock(claim, fcntl.LOCK_EX)
                    break
            time.sleep(1)
        yield chosen


def _claimed(folder: Path) -> dict[str, float]:
    """The share of each device that live processes hold."""
    load: dict[str, float] = defaultdict(float)
    for path in folder.glob("*.claim"):
        with suppress(FileNotFoundError), path.open() as claim:
            try:
                fcntl.flock(claim, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                for device, share in json.load(claim).items():
                    load[device] += share
    return load
