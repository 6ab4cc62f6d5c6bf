"""No built-in agent raises or leaves its bounds, whatever it has been told."""

import os
import random
import sys

import pytest

from branchwork.agents import Context, Parent, Random, Recorder
from branchwork.agents.registry import OBSERVERS, PROPOSERS
from branchwork.config.plugins import find_class

HISTORIES = int(os.environ.get("AGENT_HISTORIES", "16"))
HUGE, TINY = sys.float_info.max, 5e-324
AXES = [
    {"low": 0, "high": 1},
    {"low": -HUGE, "high": HUGE},
    {"low": TINY, "high": HUGE, "log": True},
    {"low": 0, "high": 3 * TINY},
    {"low": 1e300, "high": 1.0000000000000002e300, "log": True},
    {"low": 1e-12, "high": 2e-12},
    {"low": 0, "high": 2**63 - 1},
    {"low": -(2**63) + 1, "high": 2**63 - 1, "type": "int"},
    {"low": 10**18 + 1, "high": 10**18 + 3, "type": "int"},
    {"low": 1, "high": 10**30 - 1, "type": "int", "log": True},
    {"low": 0.1, "high": 0.75, "step": 0.1},
    {"low": 0.001, "high": 1e6, "step": 0.001, "log": True},
    {"low": -HUGE, "high": HUGE, "step": 1e-300},
    {"choices": [None]},
    {"choices": [1, 1.0, True, "1", [1], {"a": None}]},
]
NUMBERS = [
    lambda rng: rng.random(),
    lambda rng: 1.0,
    lambda rng: rng.choice([HUGE, -HUGE, 0.0, 1.0]),
    lambda rng: rng.choice([TINY, 0.0, -TINY]),
    lambda rng: 1e15 + rng.randrange(3),
    lambda rng: rng.choice([-1, 1]) * 10 ** rng.uniform(-300, 300),
]


def random_space(rng, number):
    """Every axis has its turn as the first."""
    space = {"a": AXES[number % len(AXES)], **{name: rng.choice(AXES) for name in "bc"[: rng.randrange(3)]}}
    if rng.random() < 0.3:
        space |= {"a": space["a"] | {"when": {"on": True}}, "on": {"choices": [True, False]}}
    return space


def random_history(rng, space):
    points = Random(space, seed=rng.randrange(100)).ask(rng.choice([1, 3, 12]))[1]
    score, metric = rng.choice(NUMBERS), rng.choice(NUMBERS)
    failing, inherits = rng.choice([0, 0, 0.3, 0.9]), rng.random() < 0.4
    for number in range(rng.choice([2, 5, 14])):
        parent = (
            Parent(id=str(number), score=score(rng), depth=rng.randrange(4)) if inherits and number else None
        )
        context = Context(
            parent=parent,
            scores=[score(rng) for _ in range(3)],
            metrics={name: metric(rng) for name in ("ms", "mb") if rng.random() < 0.9},
            stopped=rng.random() < 0.1,
        )
        yield rng.choice(points), None if rng.random() < failing else score(rng), context


def random_options(rng, kind, space):
    if kind == "sequential":
        return {"points": Random(space).ask(20)[1]}
    if kind not in ("auto", "gp", "tpe"):
        return {}
    constraints, objectives = {"ms": {"min": 0, "max": 0.5}}, {"mb": "minimize"}
    goals = [{"constraints": constraints}, {"objectives": objectives}]
    return {"warmup": 1, **rng.choice([{}, {}, *goals, goals[0] | goals[1]])}


@pytest.mark.parametrize("kind", PROPOSERS | OBSERVERS)
def test_no_history_makes_it_raise_or_leave_its_bounds(kind):
    cls = find_class(kind, PROPOSERS | OBSERVERS, None, "agent")
    for number in range(HISTORIES):
        rng = random.Random(number)
        space = random_space(rng, number)
        history = list(random_history(rng, space))
        agent = cls(space, goal=rng.choice(["maximize", "minimize"]), **random_options(rng, kind, space))
        recorder = Recorder(agent, space)
        for observation in history:
            recorder.tell(*observation)
        recorder.report()
        if kind in OBSERVERS:
            assert recorder.runs[-1].rows("report")[0]["experiments"] == len(history)
            continue
        points = agent.ask(2, Context(parent=history[-1][2].parent))[1]
        assert len(points) == 2
        for x in points:
            assert x.keys() == space.keys() - ({"a"} if x.get("on") is False else set())
            for name, value in x.items():
                axis = space[name]
                assert value in axis["choices"] if "choices" in axis else axis["low"] <= value <= axis["high"]
