"""Final errors of MetaBox's shipped weights: `NAME RUNS FUNCTION...`, on COCO's instances 1 to RUNS at 10-D.

The weights are those for `bbob-10D`, `difficult`. Runs are serial, with a fresh optimizer for each.
"""

import json
import pickle
import sys
from importlib.resources import files

import cocoex
import numpy as np
import torch
from metaevobox import Config
from metaevobox.environment import PBO_Env, optimizer

DIM, BUDGET = 10, 20_000


class CocoProblem:
    """COCO's problem behind MetaBox's interface. It keeps the lowest error within the budget."""

    dim, lb, ub, T1 = DIM, -5.0, 5.0, 0

    def __init__(self, function, instance):
        self.f = cocoex.BareProblem("bbob", function, DIM, instance)
        self.optimum, self.values = self.f.best_value(), []

    def reset(self):
        self.values = []

    def eval(self, x):
        points = x.detach().numpy() if torch.is_tensor(x) else np.asarray(x)
        values = np.array([self.f(point) for point in np.atleast_2d(points)])
        self.values.extend(values)
        values = values if points.ndim == 2 else values[0]
        return torch.tensor(values) if torch.is_tensor(x) else values

    func = eval  # RL-DAS samples the landscape through this one

    @property
    def error(self):
        return float(np.nanmin(self.values[:BUDGET]) - self.optimum)


def final_error(agent, name, function, instance):
    config = Config({"train_problem": "bbob-10D", "train_difficulty": "difficult", "no_tb": True})
    config.dim, problem = DIM, CocoProblem(function, instance)
    torch.manual_seed(instance)
    np.random.seed(instance)
    with torch.no_grad():
        agent.rollout_episode(PBO_Env(problem, getattr(optimizer, f"{name}_Optimizer")(config)), instance)
    return problem.error


if __name__ == "__main__":
    (name, runs, *functions), sys.argv = sys.argv[1:], sys.argv[:1]  # MetaBox reads whatever is left there
    torch.set_num_threads(1)
    torch.set_default_dtype(torch.float64)  # as its tester does
    agent = pickle.loads((files("metaevobox") / f"model/bbob-10D/difficult/{name}.pkl").read_bytes())
    instances = range(1, int(runs) + 1)
    print(json.dumps([[final_error(agent, name, int(f), i) for i in instances] for f in functions]))
