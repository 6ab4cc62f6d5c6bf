"""A `command` workload for steps that share no disk with the test: it prints what it finds where it lands.

    python traveller.py [ORDER...] train|evaluate REQUEST.json

`hold=ID` holds that experiment's first attempt at training, once it has a periodic checkpoint, until the
file /tmp/go appears. `hog` has a child take 2 GB. `tree` writes a checkpoint with modes, times, links and an
odd name, checks it in evaluate, and opens a picture in `data_dir`.
"""

import json
import os
import signal
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path


def train():
    progress = Path(request["resume"], "progress")
    if "hog" in orders:
        subprocess.run([sys.executable, "-c", "b'x' * 2_000_000_000"], check=True)
    if f"hold={request['experiment']}" in orders and not progress.exists():
        signal.signal(signal.SIGTERM, lambda *_: (progress.write_text("at the stop"), sys.exit(143)))
        progress.write_text("half")
        while not Path("/tmp/go").exists():
            time.sleep(0.1)
    weights = [float(Path(parent, "deep/weight").read_text()) for parent in request["parents"]]
    Path(request["checkpoint"], "deep").mkdir()
    Path(request["checkpoint"], "deep/weight").write_text(
        str(max(weights, default=0) + request["params"]["x"])
    )


def check_the_tree():
    assert Path(request["data_dir"], "0.png").read_text() == "picture"
    os.chdir(request["checkpoint"])
    names = ["9.pt", "10.pt", "caf\udce9"]
    if step == "train":
        for number, name in enumerate(names):
            Path(name).touch(0o750)
            os.utime(name, ns=(0, 10**18 + number * 1000))
        Path("empty").mkdir()
        Path("latest").symlink_to(Path.cwd() / "10.pt")
    assert [Path(name).stat().st_mtime_ns - 10**18 for name in names] == [0, 1000, 2000]
    assert (Path("latest").stat().st_mode & 0o777, Path("latest").readlink().name) == (0o750, "10.pt")
    assert Path("empty").is_dir()


def evaluate():
    weight = float(Path(request["checkpoint"], "deep/weight").read_text())
    items = [json.loads(line) for line in Path(request["items"]).read_text().splitlines()]
    Path(request["result"]).write_text(json.dumps({"scores": [weight + item["id"] / 100 for item in items]}))


if __name__ == "__main__":
    *orders, step, file = sys.argv[1:]
    request = json.loads(Path(file).read_text())
    facts = {
        "user": os.getuid(),
        "branchwork": find_spec("branchwork") is not None,
        "folder": str(Path.cwd()),
        "files": sorted(path.name for path in Path.cwd().iterdir()),
        "token": os.environ.get("TRAVEL_TOKEN"),
        "variables": sorted(os.environ),
        "resumed": step == "train" and Path(request["resume"], "progress").exists(),
    }
    print(json.dumps(facts), flush=True)
    if "tree" in orders:
        check_the_tree()
    {"train": train, "evaluate": evaluate}[step]()
