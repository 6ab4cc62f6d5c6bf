"""Clients of a study, for other processes."""

import os
import signal
import threading

from branchwork import api
from branchwork.agents import Random

SPACE = {"x": {"low": 0, "high": 1}, "y": {"low": 0, "high": 1}}


def loss(params):
    return (params["x"] - 0.3) ** 2 + (params["y"] - 0.6) ** 2


def ask_and_tell(url, start, count, **keys):
    """Creates the study at the same moment as the others, and returns the ids that it has told."""
    start.wait()
    study, mine = api.study("shared", SPACE, goal="minimize", store=url, **keys), []
    for _ in range(count):
        start.wait()  # so that the clients race for every trial
        trial = study.ask()
        study.tell(trial, loss(trial.params))
        mine.append(trial.id)
    return mine


def ask_and_die(url):
    api.study("shared", store=url).ask()
    os.kill(os.getpid(), signal.SIGKILL)


class Slow(Random):
    """At the first ask in this process, it chooses its point and then waits to be let go."""

    thinking, may_answer = threading.Event(), threading.Event()

    def __init__(self, space, seed, goal):
        super().__init__(space, seed=seed, goal=goal)

    def ask(self, n, context):
        answer = super().ask(n, context)
        if not Slow.thinking.is_set():
            Slow.thinking.set()
            Slow.may_answer.wait()
        return answer


class Counting:
    """Knows nothing of what is in flight, and keeps its own position."""

    def __init__(self, space, seed, goal):
        self.position = 0

    def tell(self, x, y):
        return {}

    def ask(self, n):
        self.position += 1
        return [{}], [{"x": self.position / 100, "y": 0.0}]

    def report(self):
        return {}
