"""A long campaign on MinIO, through random kills and a full disk: nothing lost, nothing doubled.

    python benchmarks/soak.py [--experiments 1000] [--kills 20] [--keep FOLDER]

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
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from branchwork import api
from branchwork.config.settings import Settings
from branchwork.errors import StoreError
from branchwork.runtime.environment import variables
from branchwork.runtime.orchestrator import prefect_server
from branchwork.search.ledger import Ledger
from branchwork.store import open_store
from support.minio import Minio
from support.project import BRANCHWORK

STEP = r"""
field() { sed "s/.*\"$1\": \"\{0,1\}\([^\",}]*\).*/\1/" "$2"; }
if [ "$1" = train ]; then
    echo "$(field experiment "$2") $(date +%s.%N)" >> trained
    field x "$2" > "$(field checkpoint "$2")/x"
    sleep 0.3
else
    x=$(cat "$(field checkpoint "$2")/x")
    echo "{\"scores\": [$x, $x]}" > "$(field result "$2")"
fi
"""


class Soak:
    def __init__(self, folder: Path, minio: Minio, experiments: int) -> None:
        self.folder, self.minio, self.url = folder, minio, f"s3://{minio.bucket}/soak"
        self.ledger = Ledger(open_store(self.url), "soak")
        self.driver: subprocess.Popen | None = None
        self.exits: Counter[int] = Counter()
        self.seen: dict[str, tuple[dict, float]] = {}  # each row, and when it was first seen
        share = {"cpus": 0.5}
        campaign = {
            "name": "soak",
            "workload": {"kind": "command", "run": ["sh", "step.sh"]},
            "space": {"x": {"low": 0, "high": 1}},
            "search": {"parallel": 4},
            "budget": {"experiments": experiments},
            "resources": {"train": share, "evaluate": share},
        }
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
            time.sleep(2)
            with suppress(StoreError):
                for id, experiment in self.ledger.read().history.experiments.items():
                    self.seen.setdefault(id, (experiment.row(), time.time()))

    def kill_driver(self) -> None:
        self.driver.kill()
        self.driver.wait()

    def kill_worker(self) -> None:
        while True:
            with suppress(psutil.Error, StopIteration):
                below = psutil.Process(self.driver.pid).children(recursive=True)
                return next(each for each in below if each.name().startswith("ray::_step")).kill()
            self.run_until(len(self.seen) + 1)

    def kill_store(self) -> None:
        self.minio.kill()
        time.sleep(5)
        self.minio.start()

    def fill_disk(self) -> None:
        ballast = self.minio.folder / "ballast"
        with suppress(OSError), ballast.open("wb", buffering=0) as stream:
            while True:
                stream.write(bytes(2**20))
        status = self.driver.wait(600)
        ballast.unlink()
        print(
            f"  the driver exited with {status}: {(self.folder / 'driver.log').read_text().splitlines()[-1]}"
        )

    def check(self, experiments: int) -> None:
        history = Ledger.of(open_store(self.url), "soak").history
        rows = {id: experiment.row() for id, experiment in history.experiments.items()}
        entries = map(json.loads, map(self.ledger.store.get, self.ledger.store.keys(self.ledger.keys.ledger)))
        records = Counter(entry["event"]["id"] for entry in entries if entry["event"]["kind"] == "recorded")
        trainings = [line.split() for line in (self.folder / "trained").read_text().splitlines()]
        faults = {
            "lost": experiments - len(rows),
            "recorded twice": sum(count > 1 for count in records.values()),
            "changed": sum(rows.get(id) != row for id, (row, _) in self.seen.items()),
            "failed or misscored": sum(row["score"] != row["params"]["x"] for row in rows.values()),
            "trained after its record": sum(float(when) > self.seen[id][1] for id, when in trainings),
            "tracebacks": (self.folder / "driver.log").read_text().count("Traceback"),
        }
        print(
            f"{len(rows)} experiments in {len(trainings)} trainings, {len(history.looks)} test look; {faults}"
        )
        print(f"drivers by exit status: {dict(self.exits)}")
        if any(faults.values()):
            sys.exit("the soak failed")


@contextmanager
def small_disk(folder: Path):
    folder.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2g", "tmpfs", folder], check=True)
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def main(folder: Path, experiments: int, kills: int) -> None:
    rng, cache = random.Random(0), Settings().cache.expanduser()
    troubles = [("kill_driver", "kill_worker", "kill_store")[n % 3] for n in range(kills)] + ["fill_disk"]
    rng.shuffle(troubles)
    moments = sorted(rng.sample(range(1, int(0.95 * experiments)), len(troubles)))
    with (
        small_disk(folder / "disk") as disk,
        Minio(disk) as minio,
        prefect_server(cache, {"PREFECT__SERVER_WEBSERVER_ONLY": "1"}) as (url, wait_for_prefect),
        variables(minio.variables | {"PREFECT_API_URL": url}),
    ):
        wait_for_prefect()
        soak = Soak(folder, minio, experiments)
        try:
            for trouble, moment in zip(troubles, moments, strict=True):
                soak.run_until(max(moment, len(soak.seen) + 1))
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
    parser.add_argument("--experiments", type=int, default=1000)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--keep", type=Path, help="a new folder for the log and the report")
    options = parser.parse_args()
    with TemporaryDirectory() as scratch:
        kept = (options.keep or Path(scratch)).absolute()
        kept.mkdir(exist_ok=True)
        main(kept, options.experiments, options.kills)
