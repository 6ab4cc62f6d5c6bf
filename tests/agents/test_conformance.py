import random

import pytest

from branchwork import agents
from branchwork.agents import Random, check_agent, check_observer
from branchwork.agents.registry import OBSERVERS, PROPOSERS
from branchwork.config.plugins import find_class

CONDITIONAL = {
    "lr": {"low": 1e-4, "high": 1.0, "log": True},
    "layers": {"low": 2, "high": 8, "step": 2},
    "momentum": {"low": 0, "high": 0.9, "step": 0.1, "when": {"optimizer": "sgd"}},
    "optimizer": {"choices": ["adam", "sgd"]},
}


@pytest.mark.parametrize("kind", PROPOSERS)
def test_every_built_in_agent_conforms_on_a_conditional_stepped_space(kind):
    options = {"grid": {"lr": [0.1, 0.01]}} if kind == "sequential" else {}
    assert check_agent(find_class(kind, PROPOSERS, None, "agent"), CONDITIONAL, **options) is None


@pytest.mark.parametrize("kind", OBSERVERS)
def test_every_built_in_observer_conforms(kind):
    assert check_observer(find_class(kind, OBSERVERS, None, "observers"), CONDITIONAL) is None


def test_every_export_exists():
    assert [getattr(agents, name).__name__ for name in agents.__all__] == agents.__all__


class ChokesOnFailure(Random):
    def tell(self, x, y):
        return super().tell(x, y + 0)


class Unseeded(Random):
    def __init__(self, space, seed, goal):
        super().__init__(space, seed=random.SystemRandom().getrandbits(64))


class CutsBatches(Random):
    def ask(self, n):
        return super().ask(1)


class GrowsItsReport(Random):
    def report(self):
        return {"scores": [0.0] * super().report()["known"]}


@pytest.mark.parametrize(
    ("cls", "rule"),
    [
        (ChokesOnFailure, "some failures"),
        (Unseeded, "the same seed"),
        (CutsBatches, "in batches"),
        (GrowsItsReport, "the field 'scores'"),
    ],
)
def test_a_faulty_agent_is_told_which_rule_it_breaks(cls, rule):
    with pytest.raises(AssertionError, match=rule):
        check_agent(cls)
