"""Branchwork's side of each benchmark. Each function yields a row for each of `budgets`."""

import sys
from collections.abc import Iterator
from functools import cache
from itertools import accumulate
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from results import Row
from served import optimize
from yahpo import EPOCHS, Task, tasks_of

sys.path.append(str(Path(__file__).parents[2] / "tests"))

from support.simulated_curves import simulate

SOURCES, SOURCE_EXPERIMENTS = 8, 30


def stopping(search: str, task: Task, repeat: int, budgets: list[int]) -> Iterator[Row]:
    """As for the peers, a training counts only if it has reached its last epoch within the budget."""
    for budget in budgets:
        status, calls = optimize(
            task, reports=True, budget={"steps": EPOCHS * budget}, seed=task.seed(repeat)
        )
        spent = list(accumulate(call.epochs for call in calls))
        in_budget = [call for call, total in zip(calls, spent, strict=True) if total <= EPOCHS * budget]
        best = max(call.curve[-1] for call in in_budget if call.epochs == EPOCHS)
        regret = task.regret(min(best, status.best_score))
        yield {"budget": budget, "regret": regret, "experiments": len(calls), "epochs": spent[-1]}
        if spent[-1] > EPOCHS * budget:
            print(f"warning: it ran {spent[-1]} epochs on a budget of {EPOCHS * budget}")


def trees(search: str, task: Task, repeat: int, budgets: list[int]) -> Iterator[Row]:
    for budget in budgets:
        status, calls = optimize(task, experiments=budget, seed=task.seed(repeat))
        assert len(calls) == budget, "every search spends the same"
        yield {"budget": budget, "regret": task.regret(status.best_score), "experiments": budget}


def transfer(search: str, task: Task, repeat: int, budgets: list[int]) -> Iterator[Row]:
    """One campaign with the largest budget gives all rows. Its sources are other design tasks."""
    keys = {"experiments": max(budgets), "seed": task.seed(repeat)}
    if search != "cold":
        design = tasks_of(task.folder, "design")
        shuffled = [design[place] for place in np.random.default_rng(repeat).permutation(len(design))]
        sources = [each for each in shuffled if each != task][:SOURCES]
        names = [_source(each, repeat, -1 if search == "misleading" else 1) for each in sources]
        keys |= {"learn_from": names, "store": _shared_store().name}
    _, calls = optimize(task, **keys)
    assert len(calls) == max(budgets), "every search spends the same"
    for budget in budgets:
        regret = task.regret(max(call.curve[-1] for call in calls[:budget]))
        yield {"budget": budget, "regret": regret, "experiments": budget}


@cache
def _shared_store() -> TemporaryDirectory[str]:
    return TemporaryDirectory()


@cache
def _source(task: Task, repeat: int, sign: int) -> str:
    """Run an earlier campaign and return its name. With `sign` -1, it seeks the worst settings."""
    name = f"{'source' if sign > 0 else 'reversed'}-{task.id}-{repeat}"
    seed = task.seed(-1 - repeat)
    optimize(
        task, sign=sign, experiments=SOURCE_EXPERIMENTS, seed=seed, name=name, store=_shared_store().name
    )
    return name


def slots(search: str, task: Task, repeat: int, budgets: list[int]) -> Iterator[Row]:
    """`search` is a kind of budget and a number of slots. An epoch takes a second.

    A budget counts whole trainings. As a time, it is how long they take with every slot busy. `progress` has
    the time and the regret of each new best.
    """
    kind, count = search.split("-")
    for budget in budgets:
        limit = {"steps": EPOCHS * budget, "time": f"{EPOCHS * budget // int(count)}s", "experiments": budget}
        trainings = simulate(
            task.curve, task.space, slots=int(count), budget={kind: limit[kind]}, seed=task.seed(repeat)
        ).trainings
        progress: list[tuple[float, float]] = []
        for each in trainings:
            if each.score is not None and (not progress or task.regret(each.score) < progress[-1][1]):
                progress.append((each.ended, task.regret(each.score)))
        yield {
            "budget": budget,
            "regret": progress[-1][1],
            "experiments": len(trainings),
            "epochs": sum(each.epochs for each in trainings),
            "seconds": trainings[-1].ended,
            "progress": progress,
        }
