import random

import pytest

from branchwork.agents.goals import Goals, Shortlist
from branchwork.agents.protocol import Context, Observation
from branchwork.config.constraints import Constraint


@pytest.mark.parametrize("constraints", [{}, {"ms": Constraint(max=0.1)}])
def test_a_shortlist_holds_the_newest_and_the_best_of_all_before_them(constraints):
    goals, rng, told = Goals(-1, constraints, {}), random.Random(0), []
    shortlist = Shortlist(goals, best=5, newest=3)
    for number in range(80):
        context = Context(metrics={"ms": rng.random()}, stopped=rng.random() < 0.1)
        told.append(Observation({"n": number}, rng.choice([None, *range(12)]), context))
        shortlist.add(told[-1])
        assert shortlist.observations() == (told if len(told) <= 8 else goals.best(told[:-3], 5) + told[-3:])
