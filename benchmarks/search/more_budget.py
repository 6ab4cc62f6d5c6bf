"""How often the verdict on more budget is right.

python benchmarks/search/more_budget.py YAHPO_FOLDER   # about 2 minutes

The default agent runs to 80 experiments. The verdict at 10, 20 and 40 is compared with what twice as many
found, by the scores without noise. The best is first repeated a quarter as often again, as `confirm` does.
Where children inherit, a campaign runs through the real loop, and is then extended to twice its budget.
"""

import argparse
import logging
import math
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import TypeAdapter
from training import TUNED, Model

sys.path += [str(Path(__file__).parents[1] / "tuning"), str(Path(__file__).parents[2] / "tests")]

from yahpo import tasks_of

from branchwork.agents.auto import Auto
from branchwork.config.space import Params, Space
from branchwork.ledger.events import Proposed
from branchwork.ledger.experiments import by_merit
from branchwork.study.more_budget import MARGIN_OF_TRAINING, judge_settings, margin, more_budget
from support.simulation import MemoryStore, Simulation

BUDGETS = (10, 20, 40)
Case = tuple[int, bool | None, bool]
"""A budget, the verdict on it, and whether twice as much helped."""


def settings(space: Any, objective: Callable[[Params], float], noise: float, seed: int) -> Iterator[Case]:
    agent, rng = Auto(TypeAdapter(Space).validate_python(space), seed=seed), np.random.default_rng(seed)
    true, seen = [], []
    for _ in range(2 * BUDGETS[-1]):
        point = agent.ask()[1][0]
        true.append(objective(point))
        seen.append(true[-1] + noise * rng.normal())
        agent.tell(point, seen[-1])
    for n in BUDGETS:
        best, later = np.argmax(seen[:n]), np.argmax(seen[: 2 * n])
        runs = [seen[best], *(true[best] + noise * rng.normal(size=(n + 2) // 4))]
        merits = [np.mean(runs) if at == best else seen[at] for at in range(n)]
        verdict = judge_settings(merits, np.arange(1, n + 1) / n, np.std(runs, ddof=1))
        yield n, verdict.helps, true[later] - true[best] > margin(true[:n], noise)


def training(task: Any, budget: int, seed: int) -> Case:
    models: dict[str, Model] = {}

    def outcome(proposal: Proposed) -> list[float] | str:
        start = models[proposal.parents[0]] if proposal.parents else None
        models[proposal.id] = task.train(start, proposal.params, np.random.default_rng(proposal.seed))
        return [loss] if math.isfinite(loss := task.loss(models[proposal.id], "val", seed)) else "diverged"

    keys = {"seed": seed, "goal": "minimize", "space": task.space, "agent": "auto"}
    keys["search"], store = {"traces": None, "inherit": True}, MemoryStore()
    with Simulation(store, budget={"experiments": budget}, **keys) as run:
        history = run.search(outcome, parallel=1).conclude().history
    merits = [each.merit for each in history.experiments.values() if each.merit is not None]
    with Simulation(store, budget={"experiments": 2 * budget}, **keys) as run:
        gain = by_merit(run.search(outcome, parallel=1).history.best) - max(merits)
    return budget, more_budget(history).helps, gain > margin(merits, 0, MARGIN_OF_TRAINING)


def bowl(seed: int, noise: float, depth: float = 1) -> Iterator[Case]:
    centre = np.random.default_rng(seed).uniform(0.2, 0.8, (2, 4, 8)[seed % 3])
    space = {f"x{axis}": {"low": 0, "high": 1} for axis in range(len(centre))}
    return settings(space, lambda x: -depth * float(((list(x.values()) - centre) ** 2).sum()), noise, seed)


def cases(folder: Path, first: int) -> Iterator[tuple[str, Case]]:
    for scenario, seeds in (("lcbench", 3), ("rbv2_rpart", 1)):
        for task, seed in product(tasks_of(folder / scenario, "design"), range(first, first + seeds)):
            found = settings(task.space, lambda x, t=task: float(t.scores([x])[0]), 0, task.seed(seed))
            yield from ((scenario, case) for case in found)
    for seed in range(first, first + 18):
        for name, shape in {"bowl": (0,), "noisy bowl": (0.03,), "pure noise": (1, 0)}.items():
            yield from ((name, case) for case in bowl(seed, *shape))
    for kind, seed, budget in product(TUNED.values(), range(first, first + 3), BUDGETS):
        if kind.inherits:
            yield "children inherit", training(kind(seed, tuning=True), budget, seed)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="it holds lcbench and rbv2_rpart")
    parser.add_argument("--first-seed", type=int, default=1000)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    np.seterr(all="ignore")  # training may diverge
    rows = defaultdict(list)
    for name, (budget, verdict, helped) in cases(arguments.folder, arguments.first_seed):
        for row in (("by task", name), ("by budget", budget), ("in all", "")):
            rows[row].append((verdict, helped))
    print("| | | helped | after `likely` | after `not clear` | after `unlikely` |")
    for row, found in sorted(rows.items()):
        groups = [found, *([each for each in found if each[0] is said] for said in (True, None, False))]
        counts = (f"{sum(helped for _, helped in group)} of {len(group)}" for group in groups)
        print("|", " | ".join(map(str, (*row, *counts))), "|")
