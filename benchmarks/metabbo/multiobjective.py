"""NSGA-II and MOEA/D beside pymoo's, with its defaults: CPU a run, and the hypervolume that they reach.

python benchmarks/metabbo/multiobjective.py [--runs 51] [--peer-runs 5] [--budget 10000]

Both sides are scored by our measure, on all the points that they evaluated. Our time includes that measure;
pymoo's does not.
"""

import argparse
import time

import numpy as np
import torch
from pymoo.algorithms.moo.moead import MOEAD
from pymoo.algorithms.moo.nsga2 import NSGA2
from pymoo.optimize import minimize
from pymoo.problems import get_problem

from branchwork.metabbo import optimizer, problem, run
from branchwork.metabbo.measures.hypervolume import Hypervolume
from branchwork.metabbo.suites.fronts import simplex_points
from branchwork.runtime.tensors import one_thread

PROBLEMS = (("zdt", 1), ("dtlz", 2))


def ours(name, one, runs, budget):
    run(optimizer(name), [one], 300)  # loads the compiled loops
    began = time.process_time()
    scores = run(optimizer(name), [one] * runs, budget).scores
    return scores, (time.process_time() - began) / runs


def theirs(name, label, one, seed, budget):
    sizes = {"n_var": len(one.bounds)} | ({"n_obj": one.objectives} if one.objectives > 2 else {})
    peer, seen = get_problem(label, **sizes), []
    peer.callback = lambda x, out: seen.append(np.atleast_2d(out["F"]))
    algorithm = NSGA2() if name == "nsga2" else MOEAD(simplex_points(one.objectives, 100).numpy())
    began = time.process_time()
    minimize(peer, algorithm, ("n_eval", budget), seed=seed, copy_algorithm=False)
    seconds, measure = time.process_time() - began, Hypervolume([one])
    measure.add(None, torch.tensor(np.concatenate(seen)[None, :budget]))
    return measure.scores()[0], seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=51)
    parser.add_argument("--peer-runs", type=int, default=5)
    parser.add_argument("--budget", type=int, default=10_000)
    options = parser.parse_args()
    with one_thread():
        for name in ("nsga2", "moead"):
            for suite, function in PROBLEMS:
                label, one = f"{suite}{function}", problem(suite, function)
                scores, seconds = ours(name, one, options.runs, options.budget)
                peers = np.array(
                    [theirs(name, label, one, n, options.budget) for n in range(options.peer_runs)]
                )
                peer_scores, peer_seconds = peers[:, 0], peers[:, 1].mean()
                print(
                    f"{name} on {label}: hypervolume {scores.mean():.4f} ± {scores.std(ddof=1):.4f} against "
                    f"{peer_scores.mean():.4f} ± {peer_scores.std(ddof=1):.4f}; "
                    f"{1e3 * seconds:.0f} ms of CPU a run against {1e3 * peer_seconds:.0f}",
                    flush=True,
                )
