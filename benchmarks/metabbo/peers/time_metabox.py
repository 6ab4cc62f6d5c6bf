"""MetaBox's CPU seconds a run (`test RUNS`), or a GLEET training episode (`train MODE`).

Runs are serial, with a fresh optimizer for each, since its CMA-ES never resets its count. Its Ray modes are
left out: they start Ray with defaults that call cloud metadata addresses. Start-up is not counted.
"""

import json
import sys
import time

import psutil
import torch
from metaevobox import Config, construct_problem_set
from metaevobox.baseline.bbo import CMAES, DE, PSO, SHADE
from metaevobox.baseline.metabbo import GLEET
from metaevobox.environment import PBO_Env
from metaevobox.environment.optimizer import GLEET_Optimizer


def configured():
    settings = {"train_problem": "bbob-10D", "train_difficulty": "difficult", "no_tb": True}
    config, (train, test) = construct_problem_set(Config(settings))
    return config, train.data, test.data


def time_tests(runs):
    """The runs are spread evenly over the 16 test functions."""
    torch.set_num_threads(1)
    config, _, problems = configured()
    agent = GLEET(config)

    def designed(kind, problem, seed):
        optimizer = kind(config)
        optimizer.seed(seed)
        problem.reset()
        optimizer.run_episode(problem)

    def gleet(_, problem, seed):
        agent.rollout_episode(PBO_Env(problem, GLEET_Optimizer(config)), seed)

    seconds = {}
    for name, kind in {"gleet": None, "pso": PSO, "de": DE, "shade": SHADE, "cmaes": CMAES}.items():
        began = time.process_time()
        for run in range(runs):
            (designed if kind else gleet)(
                kind, problems[run * len(problems) // runs % len(problems)], run + 1
            )
        seconds[name] = (time.process_time() - began) / runs
    return seconds


def cpu_seconds():
    """Of this process and all its children, ended or not."""
    own = psutil.Process()
    return sum(sum(process.cpu_times()[:4]) for process in (own, *own.children(recursive=True)))


def time_training(mode):
    config, problems, _ = configured()
    agent = GLEET(config)
    envs = [PBO_Env(problem, GLEET_Optimizer(config)) for problem in problems * 2]
    began = cpu_seconds()
    agent.train_episode(envs, list(range(len(envs))), para_mode=mode)
    return cpu_seconds() - began


if __name__ == "__main__":
    argument, task = sys.argv.pop(), sys.argv.pop()  # MetaBox reads whatever is left there
    print(json.dumps(time_tests(int(argument)) if task == "test" else time_training(argument)))
