"""The two suites whose oracles are too heavy for the tests, at random points: the largest relative gaps.

python benchmarks/metabbo/oracles.py [--peers DIR]
"""

import argparse
import json
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from processes import ask_peer

from branchwork.metabbo import problem


def random_points(one, count):
    low, high = np.array(one.bounds).T
    return np.random.default_rng(0).uniform(low, high, (count, len(low)))


def multitask(peers: Path, scratch: Path) -> float:
    tasks = [task for function in range(1, 20) for task in problem("multitask", function).tasks[:6]]
    points = [random_points(task, 10) for task in tasks]
    asked = [
        (task.base, x[:, : len(task.shift)].tolist(), task.rotation.tolist(), task.shift.tolist())
        for task, x in zip(tasks, points, strict=True)
    ]
    (scratch / "tasks.json").write_text(json.dumps(asked))
    ours = np.stack([task(torch.tensor(x)) for task, x in zip(tasks, points, strict=True)])
    return np.abs(
        ours / ask_peer(peers, "ddmtolab", scratch / "tasks.json", script="ask_ddmtolab.py") - 1
    ).max()


def uav(peers: Path, scratch: Path) -> float:
    ours, files = [], [scratch / f"{function}.npz" for function in range(1, 57, 5)]
    for path in files:
        one = problem("uav", int(path.stem))
        x = random_points(one, 500)
        np.savez(path, x=x, **{name: getattr(one, name) for name in ("ground", "threats", "start", "end")})
        ours.append([*one(torch.tensor(x)), *np.array(one.bounds).T.ravel()])
    theirs = np.array(ask_peer(peers, "metabox", *files, script="ask_metabox_uav.py"))
    return (np.abs(np.array(ours) - theirs) / np.abs(theirs).clip(min=1e-9)).max()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", type=Path, default=Path(".tools/peers"), help="holds their environments")
    options = parser.parse_args()
    with TemporaryDirectory() as folder:
        for check in (multitask, uav):
            print(f"{check.__name__}: {check(options.peers, Path(folder)):.1e}")
