"""How often a gain is confirmed, by its true size, and how many further seeds that takes.

Each case is a campaign of two experiments, whose runs have independent normal noise.

    python benchmarks/search/gains.py
"""

import random
import sys
from pathlib import Path
from statistics import fmean

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))

from branchwork.ledger.events import Recorded
from branchwork.workloads import Plan
from support.simulation import MemoryStore, Simulation

CAMPAIGNS = 1000
PLAN = Plan(starts_from_original=True, confirms_gains=True)


def verdict(gain: float, seed: int) -> Recorded:
    """`gain` is in standard deviations of one run."""
    noise = random.Random(f"{gain} {seed}")
    keys = {"budget": {"experiments": 2}, "confirm": None, "search": {"traces": 1, "merge": 0}}
    with Simulation(MemoryStore(), plan=PLAN, seed=seed, **keys) as simulation:
        simulation.search(lambda run: [noise.gauss(gain * run.id.startswith("e0002"), 1)])
        return simulation.history.experiments["e0002"].result


if __name__ == "__main__":
    print("gain  ahead on the first seed  accepted of those  further seeds")
    for gain in (0, 1, 2, 3, 5):
        results = [verdict(gain, seed) for seed in range(CAMPAIGNS)]
        ahead = [each for each in results if each.reason != "no-better"]
        accepted = fmean(each.status == "accepted" for each in ahead)
        seeds = fmean(each.further_seeds for each in ahead)
        print(f"{gain:4}  {len(ahead) / CAMPAIGNS:23.1%}  {accepted:17.1%}  {seeds:13.1f}")
