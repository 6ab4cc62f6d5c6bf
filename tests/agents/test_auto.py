"""The default agent where nothing inherits."""

import math
import statistics
import subprocess
import sys

import pytest

from branchwork.agents import Auto, Context, Pending, Random, Sobol, auto
from branchwork.agents.gp import scores
from branchwork.agents.registry import OBSERVERS, PROPOSERS

LINE = {"x": {"low": 0, "high": 1}}
MIXED = {
    "lr": {"low": 1e-5, "high": 1, "log": True},
    "width": {"low": 8, "high": 512, "type": "int", "log": True},
    "optimizer": {"choices": ["adam", "sgd"]},
    "momentum": {"low": 0, "high": 0.9, "step": 0.1, "when": {"optimizer": "sgd"}},
}
FULL = auto.BEST + auto.NEWEST


def loss(x):
    return (math.log10(x["lr"]) + 3) ** 2 + math.log2(x["width"] / 64) ** 2 + abs(x.get("momentum", 1) - 0.5)


def test_a_new_agent_with_the_same_history_proposes_the_same_point_between_fits_too():
    agent, told, flying = Auto(MIXED, goal="minimize"), [], []
    due = FULL + auto.REFIT_EVERY
    checked = {20, FULL - 1, FULL, FULL + 1, FULL + 9, due - 1, due, due + 1, due + 9}
    while len(told) <= max(checked):
        context = Context(pending=[Pending(x=x) for x in flying])
        flying += agent.ask(1, context)[1]
        if len(told) in checked:
            new = Auto(MIXED, goal="minimize")
            for observation in told:
                new.tell(*observation)
            assert new.ask(1, context)[1] == flying[-1:]
        if len(flying) == 3:
            x = flying.pop(0)
            told.append((x, None if len(told) % 11 == 5 else loss(x)))
            agent.tell(*told[-1])
    assert agent.report()["y"] < 0.05


def test_a_long_history_is_fitted_only_when_that_is_due(monkeypatch):
    fits, fit = [], scores.fit_by_rprop
    monkeypatch.setattr(scores, "fit_by_rprop", lambda *data: fits.append(len(data[1])) or fit(*data))
    agent = Auto(MIXED, goal="minimize")
    for x in Random(MIXED).ask(FULL + 10 * auto.REFIT_EVERY)[1]:
        agent.tell(x, loss(x))
    assert fits == []
    for _ in range(auto.REFIT_EVERY + 1):
        [x] = agent.ask(1)[1]
        agent.tell(x, loss(x))
    assert fits == [FULL, FULL]


@pytest.mark.parametrize("flat", [None, 1.0])
def test_it_learns_at_once_when_scores_start_to_differ_after_a_fit_was_due(flat):
    agent, points = Auto(LINE, goal="minimize"), Sobol(LINE, seed=9).ask(FULL + 8)[1]
    for number, x in enumerate(points):
        agent.tell(x, flat if number < FULL else abs(x["x"] - 0.3))
    assert agent.ask(1)[0][0]["modelled"]


def test_it_settles_at_the_limit_of_a_constraint():
    agent, tried = Auto(LINE, constraints={"ms": {"max": 4}}), []
    for _ in range(12):
        [x] = agent.ask(1)[1]
        agent.tell(x, x["x"], Context(metrics={"ms": 10 * x["x"]}))
        tried.append(x["x"])
    assert agent.report()["y"] == pytest.approx(0.4, abs=0.01)
    assert statistics.median(tried[4:]) == pytest.approx(0.4, abs=0.08)


PROGRAM = """
import sys
from branchwork.agents import Context, Random, Recorder
from branchwork.agents.registry import OBSERVERS, PROPOSERS
from branchwork.config.plugins import find_class

space = {"a": {"low": 0, "high": 1, "step": 0.01}, "b": {"choices": [1, 2]}}
for kind, options in %r:
    agent = Recorder(find_class(kind, PROPOSERS | OBSERVERS, None, "agent")(space, **options), space)
    for x in Random(space).ask(14)[1]:
        context = Context(metrics={"ms": x["a"], "mb": x["a"] * x["b"]}, scores=[x["a"], x["b"], 0])
        agent.tell(x, None if x["a"] > 0.8 else x["a"], context)
    agent.report()
    if kind in PROPOSERS:
        agent.ask(2)
print(*sys.modules)
"""


def modules_loaded_by(*agents):
    ran = subprocess.run(
        [sys.executable, "-c", PROGRAM % (agents,)], check=True, capture_output=True, text=True
    )
    return set(ran.stdout.split())


def test_without_constraints_it_loads_nothing_slow():
    loaded = modules_loaded_by(("auto", {}))
    assert "threadpoolctl" in loaded  # so its model has run
    assert not loaded & {"scipy", "sklearn", "optuna", "torch"}


def test_no_agent_loads_torch():
    goals = {"constraints": {"ms": {"max": 0.5}}, "objectives": {"mb": "minimize"}}
    plain = [(kind, {}) for kind in PROPOSERS | OBSERVERS]
    loaded = modules_loaded_by(*plain, *[(kind, goals) for kind in ("auto", "gp", "tpe")])
    assert {"branchwork.agents.gp.improvement", "sklearn", "optuna"} <= loaded
    assert not loaded & {"torch", "botorch", "gpytorch"}
