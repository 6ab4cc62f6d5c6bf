"""The default search on real tuning problems, beside Optuna and Syne Tune.

pip install onnxruntime syne-tune==0.16.0   # Branchwork itself needs neither
export OMP_NUM_THREADS=1
python benchmarks/tuning/run.py stopping --data FOLDER --tasks design
python benchmarks/tuning/run.py table stopping --tasks design

stopping  lcbench, with the epochs of 5, 10, 20 and 40 whole trainings to spend
transfer  lcbench, after learning from 8 campaigns on other tasks (ours), reversed ones (misleading) or none
trees     rbv2_rpart, which has no curves, on every third task
slots     lcbench in simulated time, on 1 slot and on 8, under each kind of budget

FOLDER is a copy of YAHPO Gym's data (see yahpo.py). Design on `--tasks design`, and keep `--tasks kept-out`
for the final figures. A run skips what `--results` already has, so delete our rows when the search changes.
Several processes may share the work. Each uses the first core that it may, so start them with `taskset`.
"""

import argparse
import os
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

from peers import PEERS, peer_results
from results import add_missing, read_rows
from yahpo import SCENARIOS, tasks_of

SEEDS = [0, 1, 2, 3]


class Benchmark(NamedTuple):
    scenario: str
    budgets: list[int]
    searches: list[str]
    every: int = 1


BENCHMARKS = {
    "stopping": Benchmark(
        "lcbench", [5, 10, 20, 40], ["ours", "optuna-tpe", "optuna-hyperband", "optuna-gp", "syne-asha-cqr"]
    ),
    "transfer": Benchmark("lcbench", [5, 20], ["ours", "cold", "misleading"]),
    "trees": Benchmark("rbv2_rpart", [20, 60], ["ours", "optuna-tpe"], every=3),
    "slots": Benchmark(
        "lcbench", [20, 40], [f"{kind}-{n}" for kind in ("steps", "time", "experiments") for n in (1, 8)]
    ),
}


def measure(args: argparse.Namespace) -> None:
    scenario, path = args.scenario, args.results / f"{args.command}.jsonl"
    if not (args.data / scenario / "model.onnx").is_file():
        raise SystemExit(f"--data: {args.data} has no {scenario}/model.onnx")
    tasks = tasks_of(args.data / scenario, args.tasks)[:: args.every]
    args.results.mkdir(parents=True, exist_ok=True)
    if {*args.searches} - PEERS.keys():
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])  # on one core, ours runs one at a time
    for repeat, task, search in product(args.seeds, tasks, args.searches):
        if search in PEERS:
            results = partial(peer_results, search, task, task.seed(repeat))
        else:
            import ours  # slow to load

            results = partial(getattr(ours, args.command), search, task, repeat)
        run = {"scenario": scenario, "tasks": args.tasks, "search": search, "task": task.id, "seed": repeat}
        add_missing(path, run, args.budgets, results)


def show(args: argparse.Namespace) -> None:
    from tables import regret_table, time_table

    wanted = {"scenario": args.scenario or BENCHMARKS[args.benchmark].scenario, "tasks": args.tasks}
    path = args.results / f"{args.benchmark}.jsonl"
    if not path.exists() or not (rows := [row for row in read_rows(path) if wanted.items() <= row.items()]):
        raise SystemExit(f"{path} has no results on the {args.tasks} tasks of {wanted['scenario']}")
    print(regret_table(rows, args.figure, args.against))
    if args.benchmark == "slots":
        print(f"\n{time_table(rows)}")


def main() -> None:
    shared = argparse.ArgumentParser(add_help=False)
    shared.add_argument("--tasks", choices=["design", "kept-out"], required=True)
    shared.add_argument("--results", type=Path, default=Path(__file__).with_name("results"))
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, usual in BENCHMARKS.items():
        command = commands.add_parser(name, parents=[shared])
        peers = {"stopping": PEERS, "trees": ["optuna-gp"]}.get(name, [])
        command.add_argument("--data", type=Path, required=True)
        command.add_argument("--scenario", choices=SCENARIOS, default=usual.scenario)
        command.add_argument(
            "--searches", nargs="+", choices=sorted({*usual.searches, *peers}), default=usual.searches
        )
        command.add_argument("--budgets", nargs="+", type=int, default=usual.budgets)
        command.add_argument("--seeds", nargs="+", type=int, default=SEEDS)
        command.add_argument("--every", type=int, default=usual.every, help="take every Nth task")
        command.set_defaults(action=measure)
    table = commands.add_parser("table", parents=[shared])
    table.add_argument("benchmark", choices=BENCHMARKS)
    table.add_argument("--scenario", choices=SCENARIOS)
    table.add_argument("--figure", choices=["regret", "best_seen", "experiments", "epochs"], default="regret")
    table.add_argument("--against", default="ours", help="the search that the others are paired with")
    table.set_defaults(action=show)
    args = parser.parse_args()
    args.action(args)


if __name__ == "__main__":
    main()
