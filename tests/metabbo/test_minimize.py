import math

import ioh
import numpy as np
import pytest
import torch

from branchwork.errors import UserError
from branchwork.metabbo import bbob, from_ioh, minimize, optimizer, run


def test_it_finds_the_minimum_of_a_closure_within_uneven_bounds():
    calls, centre = [], np.array([1e-3, 250, -4])

    def f(x):
        calls.append(x.copy())
        x -= centre  # writing into the argument does no harm
        return float(((x / [1e-3, 100, 1]) ** 2).sum())

    found = minimize(f, [(0, 5e-3), (100, 1000), (-5, 5)], 2000, optimizer="pilot")

    assert len(calls) == found.evaluations == 2000
    np.testing.assert_allclose(found.x, centre, rtol=1e-4)
    assert found.value == f(found.x.copy())


@pytest.mark.parametrize(("budget", "name"), [(1999, "bipop"), (2000, "pilot")])
def test_the_default_optimizer_suits_the_budget(budget, name):
    def points(**options):
        seen = []
        minimize(lambda x: seen.append(x.tolist()) or abs(x).sum(), [(-1, 2)] * 2, budget, **options)
        return seen

    assert points() == points(optimizer=name)


@pytest.mark.parametrize("name", ["bipop", "pilot"])
def test_a_minimum_on_a_bound_is_reached_exactly(name):
    found = minimize(lambda x: x.sum(1), [(1, 2)] * 4, 1000, batched=True, optimizer=name)
    assert found.x.tolist() == [1] * 4


@pytest.mark.parametrize("name", ["bipop", "pilot"])
def test_more_variables_than_bbob_has(name):
    found = minimize(lambda x: (x - 1).square().sum(1), [(-5, 5)] * 80, 10_000, batched=True, optimizer=name)
    assert found.value < 1


@pytest.mark.parametrize(
    ("f", "bounds", "budget", "cause"),
    [
        (sum, (0, 1), 10, r"one \(low, high\) pair for each variable"),
        (sum, [], 10, "pair for each variable"),
        (sum, [(0, 1), (2, 1)], 10, r"bounds\[1\]"),
        (sum, [(0, math.inf)], 10, "finite"),
        (sum, [(0, 1)], 0, "at least 1"),
        (sum, [(0, 1)], 10.5, "whole number"),
        (lambda x: x, [(0, 1)] * 2, 10, "one number"),
        (lambda x: None, [(0, 1)], 10, "one number"),
        (lambda x: math.nan, [(0, 1)], 10, "not finite at any"),
    ],
)
def test_bad_input_is_refused_with_its_cause(f, bounds, budget, cause):
    with pytest.raises(UserError, match=cause):
        minimize(f, bounds, budget)


def test_a_budget_may_be_written_as_1e2():
    assert minimize(sum, [(0, 1)], 1e2).evaluations == 100


def test_an_ioh_problem_is_a_problem():
    theirs = ioh.get_problem(8, 2, 4)
    problem, points = from_ioh(theirs), torch.linspace(-4, 4, 24, dtype=torch.float64).view(2, 3, 4)
    torch.testing.assert_close(problem(points), bbob(8, 2, 4)(points))
    theirs.reset()

    outcomes = run(optimizer("de"), [problem], 333)

    assert theirs.state.evaluations == 333
    assert outcomes.errors[0] == pytest.approx(theirs.state.current_best.y - theirs.optimum.y)


def test_the_function_keeps_its_threads():
    seen, before = set(), torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        minimize(lambda x: seen.add(torch.get_num_threads()) or x.sum(), [(0, 1)] * 2, 50)
    finally:
        torch.set_num_threads(before)
    assert seen == {2}
