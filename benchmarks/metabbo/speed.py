"""Branchwork's speed beside its peers, at 10-D and 20,000 evaluations.

python benchmarks/metabbo/speed.py [runs] [bench] [metabox] [bipop] [training] [memory] [--peers DIR]
"""

import argparse
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from processes import Usage, ask_peer, measure

from branchwork.metabbo import BenchRequest, OptimizerEnv, bbob, run_bench
from branchwork.metabbo.items import FEW_FUNCTIONS, OTHER_FUNCTIONS

FIVE = "gleet,pso,de,shade,cmaes"
RUNS, BUDGET = 51, 20_000


def bench_command(*flags: object) -> Usage:
    functions = ",".join(map(str, OTHER_FUNCTIONS))
    with TemporaryDirectory() as scratch:
        program = Path(sys.executable).with_name("branchwork")
        return measure(
            program,
            "bench",
            "--optimizers",
            FIVE,
            "--functions",
            functions,
            "--out",
            f"{scratch}/rows.csv",
            *flags,
        )


def cpu_per_run(optimizer: str) -> float:
    request = BenchRequest(optimizers=optimizer, functions=OTHER_FUNCTIONS, mode="serial")
    run_bench(request.replace(budget=300, runs=1))  # loads torch
    began = time.process_time()
    run_bench(request)
    return (time.process_time() - began) / (len(OTHER_FUNCTIONS) * RUNS)


def runs(_: argparse.Namespace) -> None:
    for optimizer in ("de", "pso"):
        print(f"{optimizer}: {1e3 * cpu_per_run(optimizer):.1f} ms of CPU a run")


def bench(_: argparse.Namespace) -> None:
    walls = []
    for workers in (2, 1):
        usage = bench_command("--workers", workers)
        walls.append(usage.wall_seconds)
        per_run = usage.cpu_seconds / (len(OTHER_FUNCTIONS) * RUNS)
        print(f"{workers} worker(s): {1e3 * per_run:.0f} ms of CPU a run, summed over {FIVE}; {usage}")
    print(f"2 workers are {walls[1] / walls[0]:.2f}× as fast as 1")


def metabox(options: argparse.Namespace) -> None:
    theirs = ask_peer(options.peers, "metabox", "test", options.metabox_runs)
    print(f"MetaBox: {sum(theirs.values()):.1f} s of CPU a run, summed over {theirs}")


def bipop(options: argparse.Namespace) -> None:
    ours = cpu_per_run("bipop") / BUDGET
    print(f"bipop: {1e6 * ours:.2f} µs of CPU an evaluation")
    theirs = ask_peer(options.peers, "cma", *OTHER_FUNCTIONS) | {"evosax": ask_peer(options.peers, "evosax")}
    for name, seconds in theirs.items():
        print(f"{name}: {1e6 * seconds:.2f} µs, {seconds / ours:.1f}× as much")


def training(options: argparse.Namespace) -> None:
    from branchwork.metabbo.learned.gleet.swarm import GLEET
    from branchwork.metabbo.training.config import training_for
    from branchwork.metabbo.training.ppo import PPO

    ppo = PPO(GLEET().policy(), training_for("gleet"))
    problems = [bbob(function, 11, 10) for function in FEW_FUNCTIONS * 2]
    ppo.episode(OptimizerEnv("gleet", problems, 300, reward="fall"), seed=0)  # loads the kernel
    began = time.perf_counter()
    ppo.episode(OptimizerEnv("gleet", problems, BUDGET, reward="fall"), seed=1)
    ours = time.perf_counter() - began
    print(f"Branchwork: {ours:.1f} s an episode")
    for mode in ("dummy", "subproc"):
        theirs = ask_peer(options.peers, "metabox", "train", mode, threads=2)
        print(f"MetaBox, {mode}: {theirs:.1f} s, {theirs / ours:.1f}× as long")


def memory(options: argparse.Namespace) -> None:
    print(f"ten times the runs: {bench_command('--runs', 10 * RUNS, '--budget', options.memory_budget)}")


if __name__ == "__main__":
    measures = {f.__name__: f for f in (runs, bench, metabox, bipop, training, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(measures), metavar="MEASURE")
    parser.add_argument("--peers", type=Path, default=Path(".tools/peers"), help="holds their environments")
    parser.add_argument("--metabox-runs", type=int, default=8, help="of each of its optimizers")
    parser.add_argument("--memory-budget", type=int, default=BUDGET, help="evaluations a run, for `memory`")
    arguments = parser.parse_args()
    for name in arguments.names:
        measures[name](arguments)
