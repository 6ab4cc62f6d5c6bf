"""Learned optimizers on test problems, beside their untrained selves, classic ones and MetaBox's weights.

python benchmarks/metabbo/learned.py [bbob] [wfg] [niching] [metabox] [--peers DIR]

Every run has 20,000 evaluations. `metabox` plays MetaBox's shipped weights once on instance 1 of each test
function of `bbob`, which takes ten minutes. Its errors are kept beside its environment and used again.

The published figures have the runs in `PLAN`, except that `les`, `glhf` and the classic optimizers on `bbob`
had 2. Untrained, `deddqn`, `rldas`, `madac` and `rlemmo` mix their operators at random, which is already a
good policy. Each optimizer was trained for at most four minutes of CPU.
"""

import argparse
import json
from functools import cache
from pathlib import Path

import numpy as np
from processes import ask_peer

from branchwork.metabbo import optimizer
from branchwork.metabbo.items import OTHER_FUNCTIONS, named_split
from branchwork.metabbo.targets import TARGETS
from branchwork.metabbo.training.scoring import run_items
from branchwork.runtime.seeds import derive_seed
from branchwork.runtime.tensors import one_thread
from branchwork.statistics import paired_interval, stratified_interval

# By suite: the runs on each test problem, the learned optimizers and the classic ones.
PLAN = {
    "bbob": (12, ("deddqn", "rldas", "glhf", "les"), ("madde", "jde21", "nlshade")),
    "wfg": (10, ("madac",), ("nsga2", "moead")),
    "niching": (25, ("rlemmo",), ("de",)),
}


@cache
def scores(suite: str, name: str) -> np.ndarray:
    """`(problems, runs)`."""
    items, runs = named_split("difficult", None, suite=suite)["test"], PLAN[suite][0]
    return run_items(optimizer(name), items, runs, 20_000, derive_seed(0, name)).scores.reshape(-1, runs)


def spelled(table: np.ndarray, sign: str = "") -> str:
    return "{0:{3}.3f} [{1:{3}.3f}, {2:{3}.3f}]".format(table.mean(), *stratified_interval(table), sign)


def compare(suite: str) -> None:
    _, learned, classic = PLAN[suite]
    for name in learned:
        trained, untrained = scores(suite, name), scores(suite, f"{name}=untrained")
        gain = spelled(trained - untrained, "+")
        print(
            f"{suite}, {name}: {spelled(trained)}; untrained {untrained.mean():.3f}; gain {gain}", flush=True
        )
    for name in classic:
        print(f"{suite}, {name}: {spelled(scores(suite, name))}", flush=True)


def metabox(peers: Path) -> None:
    for name in PLAN["bbob"][1]:
        if not (kept := peers / f"metabox-{name}.json").exists():
            errors = ask_peer(
                peers, "metabox", name.upper(), 1, *OTHER_FUNCTIONS, script="ask_metabox_weights.py"
            )
            kept.write_text(json.dumps(errors))
        theirs = (np.array(json.loads(kept.read_text())) <= TARGETS).mean(1)
        ours = scores("bbob", name)[::5].mean(1)
        low, high = paired_interval(ours, theirs)
        print(f"{name}: {ours.mean():.3f}, MetaBox {theirs.mean():.3f}; lead [{low:+.3f}, {high:+.3f}]")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[*PLAN, "metabox"], metavar="MEASURE")
    parser.add_argument("--peers", type=Path, default=Path(".tools/peers"), help="holds their environments")
    options = parser.parse_args()
    with one_thread():
        for measure in options.names:
            metabox(options.peers) if measure == "metabox" else compare(measure)
