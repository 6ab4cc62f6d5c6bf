"""Branchwork's speed beside its peers, at 10-D and 20,000 evaluations.

python benchmarks/metabbo/speed.py [runs] [bench] [cmaes] [bipop] [training] [memory] [large] [--peers DIR]
"""

import argparse
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from processes import Usage, ask_peer, measure

from branchwork.metabbo import BenchRequest, OptimizerEnv, bbob, run_bench
from branchwork.metabbo.items import FEW_FUNCTIONS, OTHER_FUNCTIONS
from branchwork.runtime.tensors import one_thread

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


def cpu_per_run(optimizer: str, functions: tuple[int, ...] = OTHER_FUNCTIONS) -> float:
    request = BenchRequest(optimizers=optimizer, functions=functions, mode="serial")
    run_bench(request.replace(budget=300, runs=1))  # loads torch
    began = time.process_time()
    run_bench(request)
    return (time.process_time() - began) / (len(functions) * RUNS)


def runs(options: argparse.Namespace) -> None:
    """On the same functions, spread evenly over the 16. Neither side's start-up is counted."""
    count = min(options.metabox_runs, len(OTHER_FUNCTIONS))
    functions = tuple(OTHER_FUNCTIONS[n * len(OTHER_FUNCTIONS) // count] for n in range(count))
    ours = {optimizer: cpu_per_run(optimizer, functions) for optimizer in FIVE.split(",")}
    print("Branchwork, ms of CPU a run:", {name: round(1e3 * ours[name], 1) for name in ours}, flush=True)
    theirs = ask_peer(options.peers, "metabox", "test", options.metabox_runs)
    print("MetaBox, s of CPU a run:", {name: round(theirs[name], 2) for name in theirs})
    print(f"summed: {sum(theirs.values()) / sum(ours.values()):.0f}× less")


def bench(_: argparse.Namespace) -> None:
    walls = []
    for workers in (2, 1):
        usage = bench_command("--workers", workers)
        walls.append(usage.wall_seconds)
        per_run = usage.cpu_seconds / (len(OTHER_FUNCTIONS) * RUNS)
        print(f"{workers} worker(s): {1e3 * per_run:.0f} ms of CPU a run, summed over {FIVE}; {usage}")
    print(f"2 workers are {walls[1] / walls[0]:.2f}× as fast as 1")


def cmaes(options: argparse.Namespace) -> None:
    """Both on a rotated Rastrigin function; ours is BBOB's, which costs more."""
    ours, theirs = cpu_per_run("cmaes", (15,)) / BUDGET, ask_peer(options.peers, "evosax")
    print(f"cmaes: {1e6 * ours:.2f} µs of CPU an evaluation; evosax: {1e6 * theirs:.2f} µs")


def bipop(options: argparse.Namespace) -> None:
    ours = cpu_per_run("bipop") / BUDGET
    print(f"bipop: {1e6 * ours:.2f} µs of CPU an evaluation")
    theirs = ask_peer(options.peers, "cma", *OTHER_FUNCTIONS)
    for name, seconds in theirs.items():
        print(f"{name}: {1e6 * seconds:.2f} µs, {seconds / ours:.1f}× as much")


def training(options: argparse.Namespace) -> None:
    from branchwork.metabbo.learned.gleet.swarm import GLEET
    from branchwork.metabbo.training.config import training_for
    from branchwork.metabbo.training.ppo import PPO

    ppo = PPO(GLEET().policy(), training_for("gleet"))
    problems = [bbob(function, 11, 10) for function in FEW_FUNCTIONS * 2]
    ppo.episode(OptimizerEnv("gleet", problems, 300, reward="fall"), seed=0)  # loads the kernel
    began = time.process_time()
    with one_thread():
        ppo.episode(OptimizerEnv("gleet", problems, BUDGET, reward="fall"), seed=1)
    ours = time.process_time() - began
    print(f"Branchwork: {ours:.1f} s of CPU an episode", flush=True)
    for mode in options.metabox_modes:
        theirs = ask_peer(options.peers, "metabox", "train", mode)
        print(f"MetaBox, {mode}: {theirs:.1f} s, {theirs / ours:.1f}× as long")


def memory(options: argparse.Namespace) -> None:
    print(f"ten times the runs: {bench_command('--runs', 10 * RUNS, '--budget', options.memory_budget)}")


def large(options: argparse.Namespace) -> None:
    """The two optimizers that hold the most. Both peak in their first generations."""
    with TemporaryDirectory() as scratch:
        command = [Path(sys.executable).with_name("branchwork"), "bench", "--suite", "bbob-largescale"]
        command += ["--dim", 640, "--functions", 15, "--workers", 2, "--out", f"{scratch}/rows.csv"]
        for optimizer, budget, count in (("cmaes", 50, RUNS), ("lshade", 24_000, 2)):
            print(
                optimizer, measure(*command, "--optimizers", optimizer, "--budget", budget, "--runs", count)
            )


if __name__ == "__main__":
    measures = {f.__name__: f for f in (runs, bench, cmaes, bipop, training, memory, large)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(measures), metavar="MEASURE")
    parser.add_argument("--peers", type=Path, default=Path(".tools/peers"), help="holds their environments")
    parser.add_argument("--metabox-runs", type=int, default=8, help="of each of its optimizers")
    parser.add_argument("--metabox-modes", nargs="+", default=["dummy", "subproc"], help="for `training`")
    parser.add_argument("--memory-budget", type=int, default=BUDGET, help="evaluations a run, for `memory`")
    arguments = parser.parse_args()
    for name in arguments.names:
        measures[name](arguments)
