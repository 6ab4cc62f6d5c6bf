"""`gp` and `auto` beside `random` where part of the space fails, and where children inherit.

python benchmarks/agents/hazards.py
"""

import math
import random
import statistics
from collections import deque
from functools import partial

from problems import PROBLEMS, Problem

from branchwork.agents import GP, Auto, Context, Parent, Pending, Random

EXPERIMENTS, IN_FLIGHT, TRACES = 40, 4, 3

FAILING_QUARTERS = {
    "a strip that holds one of three optima": lambda x: x["x0"] > 6.25,
    "a corner that holds one of three optima": lambda x: x["x0"] < 2.5 and x["x1"] > 7.5,
    "a strip that holds two of three optima": lambda x: x["x1"] < 3.75,
}
"""Of Branin's square."""


def share_that_fails(cls, seed, fails, problem=PROBLEMS["branin"]):
    """Among the later half of the proposals."""
    agent, flying, failed = cls(problem.space, seed=seed, goal="minimize"), deque(), []
    while len(failed) < EXPERIMENTS:
        flying.extend(agent.ask(IN_FLIGHT - len(flying))[1])
        x = flying.popleft()
        failed.append(fails(x))
        agent.tell(x, math.nan if failed[-1] else problem.function(x))
    return statistics.mean(failed[EXPERIMENTS // 2 :])


def share_that_fails_on_a_slope(cls, seed):
    """The score rises all the way to the edge of the failing quarter, as with a batch that is too large."""
    space = {"x0": {"low": 0, "high": 1}, "x1": {"low": 0, "high": 1}}
    slope = Problem(space, lambda x: (x["x1"] - 0.5) ** 2 - x["x0"], -0.75)
    return share_that_fails(cls, seed, lambda x: x["x0"] > 0.75, slope)


def trained(x, parent, noise):
    """Any training helps. The best rate starts at 0.1 and falls by a factor of 10 every 4 generations."""
    score, depth = (parent.score, parent.depth + 1) if parent else (0.0, 0)
    fit = math.exp(-((math.log10(x["lr"]) + 1 + depth / 4) ** 2) / 0.5 - (x["momentum"] - 0.7) ** 2)
    return score + (1 - score) * (0.02 + 0.2 * fit) + noise.gauss(0, 0.002)


def best_with_inheritance(cls, seed):
    """Traces in turn, each child from its trace's best, as in a campaign."""
    space = {"lr": {"low": 1e-5, "high": 1, "log": True}, "momentum": {"low": 0, "high": 1}}
    agent, noise, heads, flying = cls(space, seed=seed), random.Random(seed), {}, deque()
    for number in range(EXPERIMENTS + TRACES):
        if number >= TRACES:
            child = flying.popleft()
            score = trained(child.x, child.parent, noise)
            agent.tell(child.x, score, Context(id=str(number), parent=child.parent))
            if child.parent is None or score > child.parent.score:
                depth = child.parent.depth + 1 if child.parent else 0
                heads[number % TRACES] = Parent(id=str(number), score=score, depth=depth)
        if number < EXPERIMENTS:
            parent = heads.get(number % TRACES)
            flying.append(Pending(x=agent.ask(1, Context(parent=parent))[1][0], parent=parent))
    return max(head.score for head in heads.values())


def compare(title, trial, seeds):
    for cls in (GP, Auto, Random):
        found = [trial(cls, seed) for seed in range(seeds)]
        spread = f"{min(found):.3f} to {max(found):.3f}"
        print(f"{title}, {cls.__name__}: mean {statistics.mean(found):.3f}, {spread}", flush=True)


def main():
    compare("best score with inheritance", best_with_inheritance, seeds=10)
    for name, fails in FAILING_QUARTERS.items():
        compare(f"share failing, {name}", partial(share_that_fails, fails=fails), seeds=5)
    compare("share failing, the top of a slope", share_that_fails_on_a_slope, seeds=5)


if __name__ == "__main__":
    main()
