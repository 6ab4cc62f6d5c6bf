"""A long campaign on MinIO, through random kills and a full disk: nothing lost, nothing doubled.

    python benchmarks/soak.py [--experiments 10000] [--faults 200] [--keep FOLDER]

The full disk is a small tmpfs under MinIO, so this needs root on Linux.
"""

import argparse
import json
import random
import subprocess
import sys
import time
from collections import Counter
from contextlib import contextmanager, suppress
from itertools import groupby, pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from branchwork import api
from branchwork.errors import StoreError
from branchwork.ledger.log import Ledger
from branchwork.runtime.environment import variables
from branchwork.store import open_store
from support.minio import Minio
from support.project import BRANCHWORK

STEP = r"""
here=${2%/*}
if [ "$1" = train ]; then
    read -r request < "$2"
    id=${request#*\"experiment\": \"} x=${request#*\"x\": }
    echo "${id%%\"*} $(date +%s.%N)" >> trained
    echo "${x%%\}*}" > "$here/checkpoint/x"
    if [ -e hold ] && mv hold "held-$PPID"; then sleep 600; fi
else
    read -r x < "$here/checkpoint/x"
    echo "{\"scores\": [$x, $x]}" > "$here/result.json"
fi
"""


def first_run(row: dict) -> dict:
    """The winner's row gains the run that confirms it."""
    return row | {"runs": row["runs"][0]}


class Soak:
    def __init__(self, folder: Path, minio: Minio, experiments: int) -> None:
        self.folder, self.minio, self.url = folder, minio, f"s3://{minio.bucket}/soak"
        self.ledger = Ledger(open_store(self.url), "soak")
        self.driver: subprocess.Popen | None = None
        self.exits: Counter[int] = Counter()
        self.seen: dict[str, tuple[dict, float]] = {}  # each row, and when it was first seen
        self.repeats: dict[str, float] = {}  # when the record of each was first seen
        self.samples: list[tuple[int, int, float]] = []  # the driver's id, the rows seen, its CPU seconds
        share = {"cpus": 0.5}
        campaign = {
            "name": "soak",
            "workload": {"kind": "command", "run": ["sh", "step.sh"]},
            "space": {"x": {"low": 0, "high": 1}},
            "search": {"parallel": 4},
            "budget": {"experiments": experiments},
            "resources": {"train": share, "evaluate": share},
        }
        folder.mkdir()
        (folder / "campaign.yaml").write_text(json.dumps(campaign))
        (folder / "step.sh").write_text(STEP)

    def run_until(self, recorded: float) -> None:
        """Starts the driver again whenever it has ended, as a scheduler would."""
        while len(self.seen) < recorded and not self.ledger.history.finished:
            if self.driver and self.driver.poll() is not None:
                self.exits[self.driver.returncode] += 1
                self.driver = None
            if self.driver is None:
                with (self.folder / "driver.log").open("a") as log:
                    command = [*BRANCHWORK, "run", "campaign.yaml", "--store", self.url]
                    self.driver = subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log)
            time.sleep(0.5)
            with suppress(StoreError):
                for id, experiment in self.ledger.read().history.experiments.items():
                    if id not in self.seen:
                        self.seen[id] = experiment.row(), time.time()
                self.repeats = dict.fromkeys(self.ledger.history.repeats, time.time()) | self.repeats
                cpu = sum(psutil.Process(self.driver.pid).cpu_times()[:2])
                self.samples.append((self.driver.pid, len(self.seen), cpu))

    def kill_driver(self) -> None:
        self.driver.kill()
        self.driver.wait()

    def kill_step(self) -> None:
        """With the guard process above it, as when its machine is lost. A step killed alone has failed."""
        (self.folder / "hold").touch()
        while not (held := list(self.folder.glob("held-*"))):
            self.run_until(len(self.seen) + 1)
        held[0].unlink()
        guard = int(held[0].name.removeprefix("held-"))
        for process in psutil.Process(self.driver.pid).children(recursive=True):
            if process.pid == guard:
                process.kill()

    def kill_store(self) -> None:
        self.minio.kill()
        time.sleep(1)
        self.minio.start()

    def fill_disk(self) -> None:
        ballast = self.minio.folder / "ballast"
        with suppress(OSError), ballast.open("wb", buffering=0) as stream:
            while True:
                stream.write(bytes(2**20))
        time.sleep(15)
        ballast.unlink()

    def cost_of_a_decision(self) -> str:
        """The driver's CPU for each experiment, with its steps' use of the store, but not its start."""
        ends, tenth = [], len(self.seen) / 10
        for _, own in groupby(self.samples, key=lambda sample: sample[0]):
            first_at = {rows: cpu for _, rows, cpu in reversed(list(own))}
            ends += list(pairwise(sorted(first_at.items())))[2:]

        def cost(low: float, high: float) -> float:
            within = [(b[0] - a[0], b[1] - a[1]) for a, b in ends if low <= a[0] < high]
            return 1000 * sum(cpu for _, cpu in within) / sum(rows for rows, _ in within)

        early, late = cost(0, tenth), cost(9 * tenth, 10 * tenth)
        return f"{early:.0f} ms of CPU an experiment in the first tenth, and {late:.0f} ms in the last"

    def check(self, experiments: int) -> None:
        history = Ledger.of(open_store(self.url), "soak").history
        rows = {id: experiment.row() for id, experiment in history.experiments.items()}
        entries = map(json.loads, map(self.ledger.store.get, self.ledger.store.keys(self.ledger.keys.ledger)))
        records = Counter(entry["event"]["id"] for entry in entries if entry["event"]["kind"] == "recorded")
        trainings = [line.split() for line in (self.folder / "trained").read_text().splitlines()]
        first_runs = {id: first_run(row) for id, row in rows.items()}
        seen_at = {id: when for id, (_, when) in self.seen.items()} | self.repeats
        faults = {
            "lost": experiments - len(rows),
            "recorded twice": sum(count > 1 for count in records.values()),
            "changed": sum(first_runs.get(id) != first_run(row) for id, (row, _) in self.seen.items()),
            "failed or misscored": sum(row["score"] != row["params"]["x"] for row in rows.values()),
            "trained after its record": sum(float(when) > seen_at[id] for id, when in trainings),
            "extra runs beyond one": len(history.repeats) - 1,
            "tracebacks": (self.folder / "driver.log").read_text().count("Traceback"),
        }
        print(
            f"{len(rows)} experiments in {len(trainings)} trainings, {len(history.looks)} test look; {faults}"
        )
        print(f"drivers by exit status: {dict(self.exits)}; {self.cost_of_a_decision()}")
        if any(faults.values()):
            sys.exit("the soak failed")


@contextmanager
def small_disk(folder: Path):
    folder.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4g", "tmpfs", folder], check=True)
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def main(folder: Path, experiments: int, faults: int) -> None:
    rng, kills = random.Random(0), ("kill_driver", "kill_step", "kill_store")
    troubles = [kills[n % 3] if n % 50 else "fill_disk" for n in range(faults)]
    rng.shuffle(troubles)
    moments = sorted(rng.sample(range(1, int(0.9 * experiments)), faults))
    print(dict(Counter(troubles)))
    with small_disk(folder / "disk") as disk, Minio(disk) as minio, variables(minio.variables):
        soak = Soak(folder / "campaign", minio, experiments)
        try:
            for trouble, moment in zip(troubles, moments, strict=True):
                soak.run_until(max(moment, len(soak.seen) + 1))
                if soak.ledger.history.finished:
                    sys.exit("the campaign ended before its faults did; give it more experiments")
                print(f"{trouble} at {len(soak.seen)}", flush=True)
                getattr(soak, trouble)()
            soak.run_until(float("inf"))
            soak.driver.wait()
        finally:
            if soak.driver:
                soak.kill_driver()
        soak.check(experiments)
        print(api.report("soak", store=soak.url, out=folder / "soak.html"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--experiments", type=int, default=10_000)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--keep", type=Path, help="a new folder for the log and the report")
    options = parser.parse_args()
    with TemporaryDirectory() as scratch:
        kept = (options.keep or Path(scratch)).absolute()
        kept.mkdir(exist_ok=True)
        main(kept, options.experiments, options.faults)
