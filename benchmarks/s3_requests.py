"""How many requests a campaign on the `local` executor makes to S3, counted by a relay in front of MinIO.

python benchmarks/s3_requests.py experiments   for each of 100 experiments, start and final test included
python benchmarks/s3_requests.py quiet         for each minute in which 8 stages train and report nothing
python benchmarks/s3_requests.py curves        how long a point of a curve takes to reach the store
"""

import argparse
import json
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import uuid4

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from branchwork.runtime.environment import variables
from branchwork.store import open_store
from branchwork.store.layout import CampaignKeys
from branchwork.store.progress import load_curves
from support.minio import Minio
from support.project import BRANCHWORK
from support.relay import Relay

COUNT = 100
STAGES = r"""
here=${2%/*}
if [ $1 = evaluate ]; then
    echo evaluating; echo "{\"score\": $(cat $here/checkpoint/w)}" > $here/result.json; exit
fi
cat $here/parents/*/w; echo '{"loss": 1}' > $here/progress.jsonl; echo $$ > $here/checkpoint/w
"""
SCRIPT = "echo loss=1; echo $$ > w; echo score=$$"
QUIET = """echo '{"loss": 1}' > ${2%/*}/progress.jsonl; sleep 600"""
BUSY = """while sleep 0.2; do echo "{\\"time\\": $(date +%s.%N)}" >> ${2%/*}/progress.jsonl; done"""


def command(text: str) -> dict[str, object]:
    return {"kind": "command", "run": ["sh", "-c", text, "sh"]}


@contextmanager
def running(**keys: object) -> Iterator[tuple[subprocess.Popen[bytes], Relay, str]]:
    """A driver whose requests go through the relay. This process reaches MinIO directly."""
    with (
        TemporaryDirectory() as data,
        TemporaryDirectory() as folder,
        Minio(Path(data)) as minio,
        variables(minio.variables),
        Relay(minio.variables["AWS_ENDPOINT_URL"]) as relay,
    ):
        url, space = f"s3://{minio.bucket}/{uuid4().hex}", {"x": {"low": 0, "high": 1}}
        Path(folder, "campaign.yaml").write_text(json.dumps({"name": "c", "space": space, **keys}))
        Path(folder, "items.json").write_text(json.dumps(list(range(100))))
        with variables({"AWS_ENDPOINT_URL": relay.url}):
            words = [*BRANCHWORK, "run", "campaign.yaml", "--store", url]
            driver = subprocess.Popen(words, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        try:
            yield driver, relay, url
        finally:
            driver.terminate()
            driver.wait()


def by_method(requests: list[str]) -> dict[str, int]:
    return dict(Counter(line.split()[0] for line in requests))


def experiments() -> None:
    campaigns = {
        "a script with a log, a curve and a file": {
            "workload": {"kind": "script", "run": ["sh", "-c", SCRIPT], "metric": "score"}
        },
        "train and evaluate with data, a parent, logs, a curve and a file": {
            "workload": command(STAGES),
            "data": {"path": "items.json"},
        },
    }
    for name, keys in campaigns.items():
        with running(**keys, budget={"experiments": COUNT}) as (driver, relay, _):
            if driver.wait():
                sys.exit(f"{name}: the campaign failed")
            print(f"{name}: {len(relay.requests) / COUNT:.1f} an experiment, {by_method(relay.requests)}")


def quiet() -> None:
    """With all that a driver watches for: a stopping rule, a time-out and a budget of time."""
    search = {"parallel": 8, "stop": {"kind": "asha", "metric": "loss"}}
    resources, budget = {"train": {"cpus": 0.1, "timeout": "1h"}}, {"time": "1h"}
    with running(workload=command(QUIET), search=search, resources=resources, budget=budget) as (_, relay, _):
        time.sleep(20)
        relay.requests.clear()
        time.sleep(120)
        print(f"{len(relay.requests) / 2:.0f} a minute, {by_method(relay.requests)} in two")


def curves() -> None:
    with running(workload=command(BUSY), budget={"experiments": 1}) as (_, _, url):
        store, place, ages = open_store(url), CampaignKeys("c").stage("e0001", "train"), []
        while len(ages) < 300:
            time.sleep(0.1)
            if curve := load_curves(store, place).get("time"):
                ages.append(time.time() - max(curve.values()))
        print(f"the newest stored point is {sum(ages) / len(ages):.1f} s old, and at most {max(ages):.1f} s")


if __name__ == "__main__":
    measures = {"experiments": experiments, "quiet": quiet, "curves": curves}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("measure", choices=measures)
    measures[parser.parse_args().measure]()
