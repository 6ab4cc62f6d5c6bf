"""Median regret after 40 experiments with 4 in flight, and the cost of an ask, beside Optuna's samplers.

python benchmarks/agents/regret.py [--seeds 20] [--agents gp,random] [--problems branin]
"""

import argparse
import statistics
import time
import warnings
from collections import deque

import optuna
import torch
from problems import PROBLEMS

from branchwork.agents import GP, TPE, Random

EXPERIMENTS, IN_FLIGHT = 40, 4


class Peer:
    """An Optuna study, which sees the trials in flight as running."""

    def __init__(self, space, sampler):
        self.study, self.running = optuna.create_study(sampler=sampler), []
        self.distributions = {name: distribution(**axis) for name, axis in space.items()}

    def ask(self, n):
        self.running.append(self.study.ask(self.distributions))
        return [{}], [self.running[-1].params]

    def tell(self, x, y):
        if self.running:
            self.study.tell(self.running.pop(0), y)
        else:
            self.study.add_trial(optuna.create_trial(params=x, distributions=self.distributions, value=y))


def distribution(choices=None, type="float", **bounds):
    kinds = {"float": optuna.distributions.FloatDistribution, "int": optuna.distributions.IntDistribution}
    return optuna.distributions.CategoricalDistribution(choices) if choices else kinds[type](**bounds)


AGENTS = {
    "gp": lambda space, seed: GP(space, seed=seed, goal="minimize"),
    "tpe": lambda space, seed: TPE(space, seed=seed, goal="minimize"),
    "random": lambda space, seed: Random(space, seed=seed, goal="minimize"),
    "TPESampler": lambda space, seed: Peer(space, optuna.samplers.TPESampler(seed=seed, constant_liar=True)),
    "GPSampler": lambda space, seed: Peer(space, optuna.samplers.GPSampler(seed=seed)),
}


def regret(agent, problem):
    """The oldest experiment in flight ends first, and its slot is refilled at once."""
    flying, scores = deque(), []
    while len(scores) < EXPERIMENTS:
        while len(flying) < IN_FLIGHT and len(scores) + len(flying) < EXPERIMENTS:
            flying.extend(agent.ask(1)[1])
        x = flying.popleft()
        scores.append(problem.function(x))
        agent.tell(x, scores[-1])
    return min(scores) - problem.least


def seconds_an_ask(make, problem, seed):
    """With 200 observations, the fit included."""
    agent = make(problem.space, seed)
    for x in Random(problem.space, seed=seed).ask(200)[1]:
        agent.tell(x, problem.function(x))
    start = time.process_time()
    agent.ask(1)
    return time.process_time() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--agents", default=",".join(AGENTS))
    parser.add_argument("--problems", default=",".join(PROBLEMS))
    args = parser.parse_args()
    seeds = range(args.first_seed, args.first_seed + args.seeds)
    torch.set_num_threads(1)
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
    print("agent, problem, median regret, quartiles, CPU seconds an ask with 200 observations")
    for name in args.agents.split(","):
        for title in args.problems.split(","):
            problem = PROBLEMS[title]
            regrets = [regret(AGENTS[name](problem.space, seed), problem) for seed in seeds]
            low, median, high = statistics.quantiles(regrets, method="inclusive")
            cost = statistics.median(seconds_an_ask(AGENTS[name], problem, seed) for seed in seeds[:3])
            print(f"{name}, {title}, {median:.3g}, {low:.3g} to {high:.3g}, {cost:.3f}", flush=True)


if __name__ == "__main__":
    main()
