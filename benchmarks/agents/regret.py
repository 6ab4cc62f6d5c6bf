"""Median regret with 4 experiments in flight, and the cost of an ask, beside Optuna's samplers.

python benchmarks/agents/regret.py [--seeds 20] [--agents gp,random] [--problems branin] [--no-timing]

Optuna's GPSampler needs PyTorch.
"""

import argparse
import statistics
import time
import warnings
from collections import deque

import optuna
from problems import PROBLEMS

from branchwork.agents import GP, TPE, Auto, Context, Random

IN_FLIGHT = 4


class Peer:
    """An Optuna study, which sees the trials in flight as running and draws active parameters only."""

    def __init__(self, problem, sampler):
        self.space, self.limits = problem.space, problem.goals.get("constraints", {})
        self.objectives = problem.goals.get("objectives", {})
        self.study = optuna.create_study(sampler=sampler, directions=["minimize", *self.objectives.values()])
        self.running = []

    def ask(self, n):
        self.running.append(trial := self.study.ask())
        for name, axis in self.space.items():
            if axis.get("when", {}).items() <= trial.params.items():
                suggest(trial, name, **axis)
        return [{}], [trial.params]

    def tell(self, x, y, context):
        if not self.running:
            self.study.enqueue_trial(x)
            self.ask(1)
        trial = self.running.pop(0)
        for name, limit in self.limits.items():
            trial.set_constraint(name, context.metrics[name] - limit["max"])
        self.study.tell(trial, [y, *(context.metrics[name] for name in self.objectives)])


def suggest(trial, name, choices=None, type="float", when=None, **bounds):
    if choices:
        return trial.suggest_categorical(name, choices)
    return (trial.suggest_int if type == "int" else trial.suggest_float)(name, **bounds)


def ours(cls):
    return lambda problem, seed: cls(problem.space, seed=seed, goal="minimize", **problem.goals)


def optunas(cls):
    return lambda problem, seed: Peer(problem, cls(seed=seed))


def optunas_gp(seed):
    import torch

    torch.set_num_threads(1)
    return optuna.samplers.GPSampler(seed=seed)


AGENTS = {
    "auto": ours(Auto),
    "gp": ours(GP),
    "tpe": ours(TPE),
    "random": ours(Random),
    "TPESampler": optunas(optuna.samplers.TPESampler),
    "GPSampler": optunas(optunas_gp),
}


def tell(agent, problem, x):
    agent.tell(x, problem.function(x), Context(metrics=problem.metrics(x)))


def tried(agent, problem, experiments):
    """The points in the order of their end. The oldest in flight ends first, and is replaced at once."""
    flying, ended = deque(), []
    while len(ended) < experiments:
        while len(flying) < IN_FLIGHT and len(ended) + len(flying) < experiments:
            flying.extend(agent.ask(1)[1])
        ended.append(flying.popleft())
        tell(agent, problem, ended[-1])
    return ended


def seconds_an_ask(make, problem, seed):
    """With 200 observations, the fit included."""
    agent = make(problem, seed)
    for x in Random(problem.space, seed=seed).ask(200)[1]:
        tell(agent, problem, x)
    start = time.process_time()
    agent.ask(1)
    return time.process_time() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--agents", default=",".join(AGENTS))
    parser.add_argument("--problems", default=",".join(PROBLEMS))
    parser.add_argument("--no-timing", action="store_true")
    parser.add_argument("--experiments", type=int, nargs="+", help="budgets in place of each problem's own")
    parser.add_argument("--each-seed", action="store_true", help="also print the regret of each seed")
    args = parser.parse_args()
    seeds = range(args.first_seed, args.first_seed + args.seeds)
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
    print("agent, problem, experiments, median regret, quartiles, CPU seconds an ask with 200 observations")
    for name in args.agents.split(","):
        for title in args.problems.split(","):
            problem = PROBLEMS[title]
            budgets = args.experiments or [problem.experiments]
            runs = [tried(AGENTS[name](problem, seed), problem, max(budgets)) for seed in seeds]
            costs = [seconds_an_ask(AGENTS[name], problem, seed) for seed in seeds[:3] if not args.no_timing]
            cost = f"{statistics.median(costs):.3f}" if costs else "-"
            for budget in budgets:
                regrets = [problem.regret(points[:budget]) for points in runs]
                low, median, high = statistics.quantiles(regrets, method="inclusive")
                print(f"{name}, {title}, {budget}, {median:.3g}, {low:.3g} to {high:.3g}, {cost}", flush=True)
                if args.each_seed:
                    print("   ", *(f"{regret:.6g}" for regret in regrets), flush=True)


if __name__ == "__main__":
    main()
