"""What a campaign costs beyond its workload, beside Optuna on SQLite doing the same work.

    python benchmarks/overhead.py commands    200 experiments of two shell commands that do nothing
    python benchmarks/overhead.py function    1,000 calls of a cheap function
    python benchmarks/overhead.py study       the same by ask and tell
    python benchmarks/overhead.py starts      how soon the first stage starts, and a warm one that uses torch

Each side is a whole process, start-up included, and its CPU time includes that of all its children.
"""

import argparse
import json
import resource
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

ROUNDS = 3
SPACE = {"x": {"low": 0, "high": 1}}
STEP = """[ "$1" = train ] || echo '{"score": 1}' > "${2%/*}/result.json"\n"""
STUDY = """
import json, optuna, pathlib, subprocess, tempfile
optuna.logging.set_verbosity(optuna.logging.WARNING)

def commands(trial):
    with tempfile.TemporaryDirectory() as folder:
        request = pathlib.Path(folder, "request.json")
        request.write_text(json.dumps({"x": trial.suggest_float("x", 0, 1)}))
        for step in ("train", "evaluate"):
            subprocess.run(["sh", "step.sh", step, request], check=True)
        return json.loads(request.with_name("result.json").read_text())["score"]

def function(trial):
    return (trial.suggest_float("x", 0, 1) - 0.3) ** 2

study = optuna.create_study(storage="sqlite:///study.db", sampler=optuna.samplers.%s())
study.optimize(%s, n_trials=%d)
"""
OPTIMIZE = f"""
from branchwork import api
api.optimize(lambda params: (params["x"] - 0.3) ** 2, {SPACE}, goal="minimize", experiments=1000)
"""
ASK_AND_TELL = f"""
from branchwork import api
study = api.study("overhead", {SPACE}, goal="minimize")
for _ in range(1000):
    trial = study.ask()
    study.tell(trial, (trial.params["x"] - 0.3) ** 2)
"""
TORCH = """
import os, time, torch

class Stamp:
    def train(self, request):
        asked = os.stat(request.checkpoint.with_name("request.json")).st_mtime
        torch.ones(3).sum()
        print(time.time() - asked, file=open("waits", "a"))

    def evaluate(self, request):
        return 1
"""
RUN = [sys.executable, "-m", "branchwork", "run", "campaign.yaml"]


def campaign(workload: object, experiments: int, **keys: object) -> str:
    budget = {"experiments": experiments}
    return json.dumps({"name": "overhead", "workload": workload, "space": SPACE, "budget": budget, **keys})


def run(command: list[str], files: dict[str, str], written: str = "") -> tuple[float, list[float]]:
    """The CPU seconds of `command` in a new folder, and the numbers that it left in the file `written`."""
    with TemporaryDirectory() as folder:
        for name, text in files.items():
            Path(folder, name).write_text(text)
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
        return seconds, list(map(float, Path(folder, written).read_text().split())) if written else []


def compare(ours: list[str], objective: str, count: int) -> None:
    files = {"step.sh": STEP, "campaign.yaml": campaign({"kind": "command", "run": ["sh", "step.sh"]}, count)}
    sides = {"Branchwork": ours} | {
        f"Optuna, {sampler}": [sys.executable, "-c", STUDY % (sampler, objective, count)]
        for sampler in ("TPESampler", "RandomSampler")
    }
    rounds = [[run(command, files)[0] for command in sides.values()] for _ in range(ROUNDS)]
    costs = [median(side) for side in zip(*rounds, strict=True)]
    for name, cost in zip(sides, costs, strict=True):
        print(f"{name:22} {cost:5.1f} s of CPU; Branchwork takes {costs[0] / cost:.2f} times that")


def starts() -> None:
    stamp = {"kind": "command", "run": ["sh", "-c", f"date +%s.%N >> starts; {STEP}", "sh"]}
    firsts = []
    for _ in range(ROUNDS):
        began = time.time()
        firsts.append(run(RUN, {"campaign.yaml": campaign(stamp, 1)}, "starts")[1][0] - began)
    print(f"the first stage starts after {median(firsts):.2f} s")
    files = {"stamp.py": TORCH, "campaign.yaml": campaign("stamp:Stamp", 12, search={"parallel": 1})}
    cold, *warm = run(RUN, files, "waits")[1]
    print(f"a stage that uses torch starts after {cold:.2f} s cold, and {median(warm):.3f} s warm")


if __name__ == "__main__":
    measures = {
        "commands": lambda: compare(RUN, "commands", 200),
        "function": lambda: compare([sys.executable, "-c", OPTIMIZE], "function", 1000),
        "study": lambda: compare([sys.executable, "-c", ASK_AND_TELL], "function", 1000),
        "starts": starts,
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("measure", choices=measures)
    measures[parser.parse_args().measure]()
