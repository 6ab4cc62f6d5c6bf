"""What the search costs: idle slots, time a decision, and `status` on a long ledger.

python benchmarks/search/costs.py slots       # about 90 s, mostly asleep
python benchmarks/search/costs.py decisions   # about a minute
"""

import json
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))

from branchwork.runtime.environment import variables
from branchwork.store import open_store
from support.minio import Minio
from support.project import BRANCHWORK
from support.simulation import Simulation, noisy_scores

SLOTS, SLEEP, ROUNDS = 8, 10, 5
SLEEPER = f"""
if [ "$1" = train ]; then
    date +%s.%N >> starts; sleep {SLEEP}
else
    echo '{{"scores": [1, 2]}}' > "$(sed 's/.*"result": "\\([^"]*\\)".*/\\1/' "$2")"
fi
"""


def busy_share(folder: Path) -> float:
    """The share of slot time spent in the sleep, from the start of the second round to that of the last.

    Evaluating, recording and proposing all count as idle.
    """
    starts = sorted(map(float, (folder / "starts").read_text().split()))
    (folder / "starts").unlink()
    begin, end = starts[SLOTS], starts[-1]
    asleep = sum(max(0, min(start + SLEEP, end) - max(start, begin)) for start in starts)
    return asleep / (SLOTS * (end - begin))


def slots(folder: Path) -> None:
    (folder / "sleep.sh").write_text(SLEEPER)
    share = {"cpus": 0.25}
    campaign = {
        "name": "sleepers",
        "workload": {"kind": "command", "run": ["sh", "sleep.sh"]},
        "space": {"x": {"low": 0, "high": 1}},
        "search": {"traces": 3, "parallel": SLOTS, "merge": 0},
        "budget": {"experiments": SLOTS * ROUNDS},
        "resources": {"train": share, "evaluate": share},
    }
    (folder / "campaign.yaml").write_text(json.dumps(campaign))
    subprocess.run([*BRANCHWORK, "run", "campaign.yaml"], cwd=folder, check=True, capture_output=True)
    ours = busy_share(folder)
    with ThreadPoolExecutor(SLOTS) as pool:
        for _ in range(SLOTS * 3):
            pool.submit(subprocess.run, ["sh", "sleep.sh", "train"], cwd=folder, check=True)
    peer = busy_share(folder)
    print(f"slots busy: {ours:.1%}; a bare thread pool: {peer:.1%}; ratio {ours / peer:.3f}")


def decisions(folder: Path) -> None:
    store, costs = open_store(folder / "store"), []
    with Simulation(store, agent="sobol", budget={"experiments": 2000}, search={"merge": 0}) as run:
        for _ in range(2000):
            began = time.process_time()
            proposal = run.propose()
            run.finish(proposal.id, noisy_scores(proposal))
            costs.append(time.process_time() - began)
        run.conclude()
    early, late = (1000 * statistics.median(costs[end - 100 : end]) for end in (200, 2000))
    print(
        f"CPU to propose and record: {early:.2f} ms at 200, {late:.2f} ms at 2,000; ratio {late / early:.2f}"
    )

    start_up = seconds_of("--help")
    print(f"--help: {start_up:.2f} s")
    print(f"status on a folder: {seconds_of('status', 'trial', '--store', store.url):.2f} s")
    with Minio(folder / "minio") as minio, variables(minio.variables), ThreadPoolExecutor(4) as pool:
        remote = open_store(f"s3://{minio.bucket}")
        keys = store.keys("campaigns/trial/ledger") + store.keys("campaigns/trial/packs")
        list(pool.map(remote.put, keys, map(store.get, keys)))
        print(f"status on MinIO: {seconds_of('status', 'trial', '--store', remote.url):.2f} s")


def seconds_of(*arguments: str) -> float:
    """The median wall time of five runs of a command."""
    times = []
    for _ in range(5):
        began = time.perf_counter()
        subprocess.run([*BRANCHWORK, *arguments], check=True, capture_output=True)
        times.append(time.perf_counter() - began)
    return statistics.median(times)


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        {"slots": slots, "decisions": decisions}[sys.argv[1]](Path(scratch))
