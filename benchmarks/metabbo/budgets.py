"""Pilot beside its peers at several dimensions and budgets, on COCO's own code for the 16 test functions.

python benchmarks/metabbo/budgets.py run NAME... --out runs.csv [--rows 5:1000,...] [--instances 5] [--runs 2]
python benchmarks/metabbo/budgets.py show --out runs.csv
python benchmarks/metabbo/budgets.py validate [NAME...]
python benchmarks/metabbo/budgets.py cpu

A name is `pilot`, `pilot=DIR`, `schedule0` and so on, `pycma`, `slsqp` or `ngopt`. Run `ngopt` in an
environment made from peers/nevergrad.txt; it does not need Branchwork. `run` adds to the file and skips what
is there already. Every look at the 16 functions must be counted in docs/benchmarks.md. `validate` compares
policies and schedules without them.

For the published table, `pilot` and `schedule2` ran with the defaults, and the peers with `--runs 1
--instances 1`; SLSQP also ran on instance 2, up to 4,000 evaluations. NGOpt takes up to 25 ms an evaluation,
so it ran on all 16 functions only at 200 evaluations. Elsewhere it ran on f4, f8, f12, f18 and f22, one from
each of COCO's groups, and at 5-D also on f6, f7 and f9. `schedule2` was the best of five schedules on 20
validation problems in the four rows up to 10-D, where `schedule0` tied with it.
"""

import argparse
import contextlib
import csv
import itertools
import math
import os
import time
import warnings
import zlib
from collections import defaultdict
from pathlib import Path

import numpy as np

TEST_FUNCTIONS = (4, *range(6, 15), 18, 19, 20, 22, 23, 24)
TRAINING_FUNCTIONS = (1, 2, 3, 5, 15, 16, 17, 21)
ROWS = "5:1000,10:200,10:2000,10:20000,20:4000,20:40000"
TARGETS = 10 ** np.linspace(2, -8, 51)


class Ended(Exception):
    pass


class Counted:
    """A COCO problem that raises `Ended` once the budget is spent or the last target is met."""

    def __init__(self, function: int, instance: int, dim: int, budget: int) -> None:
        import cocoex

        self.problem = cocoex.BareProblem("bbob", function, dim, instance)
        self.optimum, self.error, self.left = self.problem.best_value(), math.inf, budget

    def __call__(self, x: np.ndarray) -> float:
        if not self.left or self.error <= TARGETS[-1]:
            raise Ended
        value = self.problem(x)
        self.left, self.error = self.left - 1, min(self.error, value - self.optimum)
        return value


def pycma(f, dim: int, budget: int, seed: int) -> None:
    import cma

    rng = np.random.default_rng(seed)
    starts = itertools.chain([np.zeros(dim)], (rng.uniform(-4, 4, dim) for _ in itertools.count()))
    options = {"bounds": [-5, 5], "verbose": -9, "seed": seed % 2**30 + 1, "tolfun": 1e-11}
    cma.fmin2(f, lambda: next(starts), 2, options, restarts=20, bipop=True)


def slsqp(f, dim: int, budget: int, seed: int) -> None:
    from scipy.optimize import minimize

    rng, x = np.random.default_rng(seed), np.zeros(dim)
    while True:
        minimize(f, x, method="SLSQP", bounds=[(-5, 5)] * dim, options={"ftol": 1e-11, "maxiter": 1000})
        x = rng.uniform(-4, 4, dim)


def ngopt(f, dim: int, budget: int, seed: int) -> None:
    import nevergrad as ng

    np.random.seed(seed)
    space = ng.p.Array(shape=(dim,), lower=-5, upper=5)
    space.random_state.seed(seed)
    ng.optimizers.NGOpt(space, budget).minimize(f)


def chooser(name: str):
    from branchwork.metabbo.contenders import Contender
    from branchwork.metabbo.learned.pilot.policy import PilotPolicy
    from branchwork.metabbo.learned.pilot.schedules import SCHEDULES, Schedule

    if name.startswith("schedule"):
        return Schedule(SCHEDULES[int(name.removeprefix("schedule"))])
    return PilotPolicy.load(Contender.named(name).checkpoint)


def solver(name: str):
    if peer := {"pycma": pycma, "slsqp": slsqp, "ngopt": ngopt}.get(name):
        return peer
    from branchwork.metabbo.learned.pilot.search import PilotSearch

    choose = chooser(name)

    def pilot(f, dim: int, budget: int, seed: int) -> None:
        search = PilotSearch(choose, dim, budget, seed)
        while True:
            search.tell(np.array([f(x) for x in 10 * search.points - 5]))

    return pilot


def reached(solve, function: int, instance: int, dim: int, budget: int, seed: int) -> float:
    f = Counted(function, instance, dim, budget)
    with contextlib.suppress(Ended), warnings.catch_warnings(action="ignore"):
        solve(f, dim, budget, seed)
    return float((f.error <= TARGETS).mean())


def read(path: Path) -> dict[tuple, float]:
    with path.open(newline="") as file:
        return {(name, *map(int, key)): float(share) for name, *key, share in csv.reader(file)}


def run(options: argparse.Namespace) -> None:
    options.out.touch()
    known = read(options.out)
    for name, (dim, budget) in itertools.product(options.names, options.rows):
        solve, began = solver(name), time.process_time()
        for instance, number, function in itertools.product(
            range(1, options.instances + 1), range(options.runs), options.functions
        ):
            if (key := (name, dim, budget, function, instance, number)) not in known:
                share = reached(solve, function, instance, dim, budget, zlib.crc32(repr(key).encode()))
                with options.out.open("a", newline="") as file:
                    csv.writer(file).writerow([*key, share])
        print(f"{name}, {dim}-D, {budget}: {time.process_time() - began:.0f} s of CPU", flush=True)


def show(options: argparse.Namespace) -> None:
    from branchwork.statistics import stratified_interval

    def described(shares: list[list[float]], sign: str = "") -> str:
        table = np.array(shares)
        low, high = stratified_interval(table)
        return f"{table.mean():{sign}.3f} [{low:{sign}.3f}, {high:{sign}.3f}] on {table.shape}"

    results = defaultdict(lambda: defaultdict(list))
    for (name, dim, budget, *problem, _), share in read(options.out).items():
        results[dim, budget, name][tuple(problem)].append(share)
    leads = defaultdict(list)
    for (dim, budget, name), problems in sorted(results.items()):
        line = f"{dim}-D, {budget}, {name}: {described(list(problems.values()))}"
        ours = results.get((dim, budget, "pilot"), {})
        if name != "pilot" and problems.keys() <= ours.keys():
            lead = [
                np.subtract(ours[key], runs)
                if len(runs) == len(ours[key])
                else [np.mean(ours[key]) - np.mean(runs)]
                for key, runs in problems.items()
            ]
            line += f"; pilot leads by {described(lead, '+')}"
            leads[name] += lead if (dim, budget) in options.rows else []
        print(line)
    for name, lead in leads.items():
        if name.startswith("schedule"):
            print(f"over the rows, pilot leads {name} by {described(lead, '+')}")


def validate(options: argparse.Namespace) -> None:
    from branchwork.metabbo.learned.pilot.episodes import PilotEpisode, PilotTask, share_of_targets
    from branchwork.metabbo.learned.pilot.schedules import SCHEDULES

    for name in options.names or [f"schedule{number}" for number in range(len(SCHEDULES))]:
        choose, solve, means = chooser(name), solver(name), []
        for dim, budget in options.rows:
            tasks = [PilotTask(instance=10**6 + n, dim=dim, budget=budget) for n in range(options.generated)]
            shares = [share_of_targets(PilotEpisode(task).play(choose, task.instance)) for task in tasks]
            shares += [reached(solve, function, 6, dim, budget, function) for function in TRAINING_FUNCTIONS]
            means.append(np.mean(shares))
        print(f"{name}: {np.mean(means):.3f}, by row {np.round(means, 3)}", flush=True)


def cpu(options: argparse.Namespace) -> None:
    """On a cheap function with many basins, so that no optimizer is idle."""
    from branchwork.metabbo import minimize

    def ours(f, dim: int, budget: int, seed: int) -> None:
        minimize(f, [(-5, 5)] * dim, budget, seed=seed)

    def cost(solve, dim: int, budget: int) -> float:
        f, began = Counted(15, 6, dim, budget), time.process_time()
        with contextlib.suppress(Ended):
            solve(f, dim, budget, 0)
        return 1e6 * (time.process_time() - began) / (budget - f.left)

    for solve in (ours, pycma):
        cost(solve, 2, 20)  # imports
    for dim in (10, 20):
        mine, theirs = cost(ours, dim, 20_000), cost(pycma, dim, 20_000)
        print(f"{dim}-D, 20,000: {mine:.0f} µs an evaluation; pycma {theirs:.0f} µs, {theirs / mine:.1f}×")
    for dim, budget in itertools.product((2, 20), (20, 200, 2000)):
        print(f"{dim}-D, {budget}: {cost(ours, dim, budget):.0f} µs")


if __name__ == "__main__":
    commands = {command.__name__: command for command in (run, show, validate, cpu)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("command", choices=commands)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--out", type=Path, default=Path("runs.csv"))
    parser.add_argument(
        "--rows", default=ROWS, type=lambda text: [tuple(map(int, row.split(":"))) for row in text.split(",")]
    )
    parser.add_argument("--functions", type=int, nargs="+", default=TEST_FUNCTIONS)
    parser.add_argument("--instances", type=int, default=5)
    parser.add_argument("--runs", type=int, default=2)
    parser.add_argument(
        "--generated", type=int, default=24, help="how many generated problems to validate on"
    )
    parsed = parser.parse_args()
    commands[parsed.command](parsed)
    print(end="", flush=True)
    os._exit(0)  # a run of Nevergrad that was ended early leaves threads that wait for ever
