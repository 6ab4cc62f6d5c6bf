"""CPU seconds an evaluation of pycma's and modcma's BIPOP: one run on each of the given COCO functions."""

import json
import sys
import time

import cma
import cocoex
import numpy as np
from modcma import c_maes

DIM, BUDGET = 10, 20_000


def pycma(problem, rng):
    options = {"bounds": [-5, 5], "maxfevals": BUDGET, "verbose": -9, "seed": 1}
    _, strategy = cma.fmin2(problem, lambda: rng.uniform(-4, 4, DIM), 2, options, restarts=9, bipop=True)
    return strategy.countevals


def modcma(problem, rng):
    modules = c_maes.parameters.Modules()
    modules.active, modules.restart_strategy = True, c_maes.options.RestartStrategy.BIPOP
    settings = c_maes.parameters.Settings(DIM, modules, sigma0=2, budget=BUDGET, x0=rng.uniform(-4, 4, DIM))
    strategy = c_maes.ModularCMAES(c_maes.Parameters(settings))
    strategy.run(problem)
    return strategy.p.stats.evaluations


def seconds_per_evaluation(run, functions):
    rng, began = np.random.default_rng(0), time.process_time()
    evaluations = sum(run(cocoex.BareProblem("bbob", function, DIM, 1), rng) for function in functions)
    return (time.process_time() - began) / evaluations


if __name__ == "__main__":
    functions = [int(number) for number in sys.argv[1:]]
    print(json.dumps({run.__name__: seconds_per_evaluation(run, functions) for run in (pycma, modcma)}))
