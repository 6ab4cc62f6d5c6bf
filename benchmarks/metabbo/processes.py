"""Running a peer in its own environment, and measuring a command with all its descendants."""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from branchwork.runtime.machine import thread_limits

PEERS = Path(__file__).parent.resolve() / "peers"
_WITHOUT_DEPENDENCIES = {
    "metabox": ["metaevobox==2.0.2", "tianshou==1.1.0"],
    "ddmtolab": ["ddmtolab==1.0.10"],
}


def ask_peer(environments: Path, peer: str, *arguments: object, threads: int = 1, script: str = ""):
    """The JSON on the last line that the peer's script prints. Its environment is built on first use."""
    python = environments.resolve() / peer / "bin/python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", environments / peer], check=True)
        install = [python, "-m", "pip", "install", "--quiet"]
        subprocess.run([*install, "-r", PEERS / f"{peer}.txt"], check=True)
        if peer in _WITHOUT_DEPENDENCIES:
            subprocess.run([*install, "--no-deps", *_WITHOUT_DEPENDENCIES[peer]], check=True)
    with TemporaryDirectory() as scratch:
        command = [python, PEERS / (script or f"time_{peer}.py"), *map(str, arguments)]
        printed = subprocess.check_output(
            command, cwd=scratch, env=os.environ | thread_limits(threads), text=True
        )
    return json.loads(printed.splitlines()[-1])


@dataclass(frozen=True)
class Usage:
    wall_seconds: float
    cpu_seconds: float
    peak_gb: float


def measure(*command: object) -> Usage:
    """Sampled twice a second, since Ray's workers are not waited for. Memory is the sum of resident sizes."""
    began, cpu, peak = time.perf_counter(), {}, 0
    child = psutil.Popen([str(word) for word in command], stdout=sys.stderr)
    while True:
        resident = 0
        for process in [child, *child.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                cpu[process.pid] = sum(process.cpu_times()[:2])
                resident += process.memory_info().rss
        peak = max(peak, resident)
        with suppress(psutil.TimeoutExpired):
            if status := child.wait(0.5):
                raise subprocess.CalledProcessError(status, command)
            return Usage(time.perf_counter() - began, sum(cpu.values()), peak / 1e9)
