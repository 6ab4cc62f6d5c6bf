"""A `command` workload that writes down all that it is given, and hangs or fails when told to.

A file `hang-train` or `hang-merge` in the campaign's folder holds up those steps, once they have a
periodic checkpoint and a daemon. A file `lose` has a step kill its worker, as many times as it says.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path


def note(**facts):
    with Path("calls.jsonl").open("a") as calls:
        calls.write(json.dumps(request | {"step": step, "given": items} | facts) + "\n")


def lose_the_worker():
    import psutil

    Path("lose").write_text(str(int(Path("lose").read_text()) - 1))
    guard, *above = psutil.Process().parents()
    next((parent for parent in above if parent.name().startswith("ray::")), guard).kill()
    time.sleep(600)


def train():
    progress = Path(request["resume"], "progress")
    note(resumed=progress.exists(), found=os.listdir(request["checkpoint"]))  # noqa: PTH208
    if Path("lose").exists() and int(Path("lose").read_text()):
        lose_the_worker()
    weights = [float(Path(parent, "weight").read_text()) for parent in request["parents"]]
    Path(request["checkpoint"], "weight").write_text(str(max(weights, default=0) + request["params"]["x"]))
    if Path("hang-merge" if len(weights) == 2 else "hang-train").exists():
        subprocess.run(["sh", "-c", "sleep 600 &"], start_new_session=True, check=True)
        progress.write_text("half")
        while Path("hang-merge" if len(weights) == 2 else "hang-train").exists():
            time.sleep(0.05)
    print("trained", request["experiment"])


def evaluate():
    note()
    weight = float(Path(request["checkpoint"], "weight").read_text())
    result = {"scores": [weight + item["id"] / 100 for item in items]}
    if request["split"] == "test":
        result["baselines"] = {"nothing": [item["id"] / 100 for item in items]}
    Path(request["result"]).write_text(json.dumps(result))


if __name__ == "__main__":
    step, request = sys.argv[1], json.loads(Path(sys.argv[2]).read_text())
    items = [json.loads(line) for line in Path(request["items"]).read_text().splitlines()]
    {"train": train, "evaluate": evaluate}[step]()
