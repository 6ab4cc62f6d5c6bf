import math
import pickle
import subprocess
import sys

import ioh
import numpy as np
import pytest
import torch
from scipy.optimize import Bounds, LinearConstraint, NonlinearConstraint

from branchwork.errors import UserError
from branchwork.metabbo import Minimizer, bbob, from_ioh, minimize, optimizer, run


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


@pytest.mark.parametrize("budget", [20, 500])
def test_the_default_optimizer_is_pilot_at_any_budget(budget):
    def points(**options):
        seen = []
        minimize(lambda x: seen.append(x.tolist()) or abs(x).sum(), [(-1, 2)] * 2, budget, **options)
        return seen

    assert points() == points(optimizer="pilot") == points(optimizer=optimizer("pilot"))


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


def bowl(x):
    return float(((x - 0.3) ** 2).sum())


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"f": None}, "f should be a function"),
        ({"bounds": None}, "pair for each variable"),
        ({"bounds": [(None, 1)]}, "pair for each variable"),
        ({"bounds": Bounds([0, 0], [1, np.inf])}, r"bounds\[1\]"),
        ({"bounds": np.ma.masked_equal([[0, 1]], 0)}, r"bounds\[0\]"),
        *(({"budget": bad}, "budget should be a whole") for bad in ("9", None, math.nan, math.inf, [9])),
        *(({"seed": bad}, "seed should be a whole") for bad in (None, 0.5, "a")),
        ({"x0": [0.5]}, "each of the 2 variables"),
        ({"x0": [0.5, 2]}, r"x0\[1\]"),
        ({"x0": [math.nan, 0]}, r"x0\[0\]"),
        ({"integrality": [True] * 3}, "integrality"),
        ({"integrality": True, "bounds": [(0.2, 0.8)]}, "no whole number"),
        ({"constraints": bowl}, r"constraints\[0\] should be"),
        ({"constraints": LinearConstraint([[1, 1, 1]], 0, 1)}, "3 columns for 2"),
        ({"constraints": NonlinearConstraint(bowl, [0, 0, 0], 1)}, "as many limits"),
        ({"constraints": {"type": "ineq", "fun": lambda x: None}}, "should return numbers"),
        ({"callback": 3}, "callback should be a function"),
        ({"callback": lambda: None}, "one argument"),
        ({"target": "low"}, "target"),
        ({"target": math.nan}, "target"),
        ({"optimizer": 3}, "start, ask and tell"),
        ({"optimizer": "pilto"}, "did you mean 'pilot'"),
        ({"mode": None}, "mode"),
        ({"workers": 1.5}, "workers"),
        ({"f": lambda x: 1j}, "one number"),
        ({"f": lambda x: [None] * len(x), "batched": True}, "one number for each point"),
        ({"f": lambda x: x[:, 0] * 1j, "batched": True}, "one number for each point"),
    ],
)
def test_a_wrong_argument_is_named(options, cause):
    with pytest.raises(UserError, match=cause):
        minimize(**{"f": bowl, "bounds": [(0, 1)] * 2, "budget": 9} | options)


@pytest.mark.parametrize("name", ["de", "pilot"])
@pytest.mark.parametrize(
    ("f", "batched"),
    [
        (lambda x: np.ma.masked_invalid([math.nan if x[0] > 2 else 1 + x @ x]).mean(), False),
        (lambda x: np.ma.array([-1.0], mask=[True]) if x[0] > 2 else 1 + x @ x, False),
        (lambda x: -(10**400) if x[0] > 2 else 1 + x @ x, False),
        (lambda x: np.ma.array(np.where(x[:, 0] > 2, 0, 1), mask=(x[:, 0] > 2).numpy()), True),
        (lambda x: [np.ma.masked if p[0] > 2 else 1 + p @ p for p in x], True),
    ],
)
def test_what_is_no_number_ranks_last(name, f, batched):
    found = minimize(f, [(-5, 5)] * 2, 60, x0=[3, 3], optimizer=name, batched=batched)

    assert found.value >= 1
    assert not np.isfinite(found.history.value[0])


@pytest.mark.parametrize("name", ["de", "pilot"])
def test_numpy_numbers_work_as_pythons_do(name):
    plain = minimize(bowl, [(0, 1)] * 2, 60, seed=3, target=-1, optimizer=name)
    options = {"seed": np.uint8(3), "target": np.float32(-1), "workers": np.int64(1), "batched": np.False_}
    found = minimize(bowl, np.array([[0, 1]] * 2), np.int16(60), optimizer=np.str_(name), **options)

    assert np.array_equal(found.history, plain.history)


@pytest.mark.parametrize("name", ["de", "pilot"])
def test_x0_is_the_first_point_and_the_history_holds_every_call(name):
    calls = []

    def f(x, shift):
        calls.append(x.tolist())
        return bowl(x) + shift

    found = minimize(f, Bounds(-7, 11), 70, x0=[0.1, 1e-7, 11], args=(5,), optimizer=name)

    assert calls[0] == [0.1, 1e-7, 11]
    assert found.history.x.tolist() == calls
    assert found.history.value.tolist() == [bowl(np.array(x)) + 5 for x in calls]
    assert (found.fun, found.nfev) == (found.history.value.min(), 70)


def test_it_stops_at_the_first_value_that_meets_the_target():
    found = minimize(bowl, [(-5, 5)] * 4, 10_000, target=1e-3)

    assert found.history.value[-1] == found.value <= 1e-3 < found.history.value[:-1].min()
    assert found.message == "the target was met"


def test_a_callback_is_called_and_obeyed_as_in_scipy():
    def by_name(intermediate_result):
        if intermediate_result.fun < 0.01:
            raise StopIteration

    first = minimize(bowl, [(-5, 5)] * 4, 10_000, callback=by_name)
    second = minimize(bowl, [(-5, 5)] * 4, 10_000, callback=lambda x: bowl(x) < 0.01)

    assert first.evaluations == second.evaluations < 100
    assert first.value < 0.01


@pytest.mark.parametrize("kind", [RuntimeError, KeyboardInterrupt])
def test_an_exception_carries_every_value_before_it(kind):
    values = []

    def f(x):
        if len(values) == 17:
            raise kind
        values.append(bowl(x))
        return values[-1]

    with pytest.raises(kind) as caught:
        minimize(f, [(-5, 5)] * 6, 100)

    assert caught.value.minimum.history.value.tolist() == values
    assert caught.value.minimum.value == min(values) == bowl(caught.value.minimum.x)


def test_integer_variables_are_whole_and_their_points_are_seldom_repeated():
    centre = np.array([3, -17, 0.25, 40, 8])
    found = minimize(
        lambda x: ((x - centre) ** 2).sum(), [(-20.5, 40.9)] * 5, 600, integrality=[1, 1, 0, 1, 1]
    )
    whole = minimize(bowl, [(-20, 20)] * 4, 300, integrality=True)

    np.testing.assert_allclose(found.x, centre, atol=1e-4)
    assert not (found.history.x[:, [0, 1, 3, 4]] % 1).any()
    assert whole.x.tolist() == [0] * 4
    assert len(np.unique(whole.history.x, axis=0)) > 280


def test_a_search_ends_when_there_are_fewer_points_than_evaluations():
    found = minimize(bowl, [(0, 1), (-1, 1), (4, 4)], 40, integrality=True)

    assert (found.x.tolist(), found.evaluations) == ([0, 0, 4], 40)


@pytest.mark.parametrize(
    ("constraints", "expected"),
    [
        (LinearConstraint([[1, 1, 1]], 3, np.inf), [1, 1, 1]),
        (NonlinearConstraint(lambda x: x @ x, 12, 12), [2, 2, 2]),
        ([{"type": "ineq", "fun": lambda x, a: x[0] - a, "args": (2,)}, Bounds(-9, [9, 0, 9])], [2, 0, 0.3]),
    ],
)
def test_constraints_hold_at_the_points_evaluated(constraints, expected):
    found = minimize(bowl, [(-5, 5)] * 3, 120, constraints=constraints)

    np.testing.assert_allclose(found.x, expected, atol=1e-3)
    assert found.success
    assert (found.history.violation > 0).mean() < 0.1


def test_integers_under_a_constraint():
    weights = LinearConstraint([[3, 4, 5]], ub=23)
    found = minimize(lambda x: -x @ [4, 6, 7], [(0, 9)] * 3, 200, integrality=True, constraints=weights)

    assert found.value == -34


def test_constraints_that_cannot_be_met_are_reported():
    found = minimize(bowl, [(0, 1)] * 2, 10, constraints=LinearConstraint([[1, 1]], 3))

    assert not found.success
    assert "no point met the constraints" in found.message


@pytest.mark.parametrize(
    ("f", "bounds", "budget", "within"),
    [
        (lambda x: np.floor(abs(x - 0.3) * 2).sum(), [(-5, 5)] * 4, 600, 0.5),
        (lambda x: bowl(x) if x[0] > 0.2 else math.nan, [(-5, 5)] * 4, 400, 1e-4),
        (lambda x: np.float32(1 + bowl(x)), [(-5, 5)] * 4, 400, 0.01),
        (lambda x: bowl(x) - np.cos(9 * (x[0] - 0.3)), [(-9, 5)], 200, 1e-4),
        (bowl, [(-1e6, 2e6), (0.2999, 0.3002), (0, 10)], 500, 1e-4),
        (lambda x: 1e-200 * bowl(x), [(-5, 5)] * 3, 300, 1e-4),
        (lambda x: 1e200 * bowl(x), [(-5, 5)] * 3, 300, 1e-4),
    ],
    ids=["plateaus", "nan", "float32", "one variable", "uneven bounds", "tiny", "huge"],
)
def test_awkward_functions(f, bounds, budget, within):
    assert abs(minimize(f, bounds, budget).x - 0.3).max() <= within


def test_noise():
    rng = np.random.default_rng(0)
    found = minimize(lambda x: bowl(x - 2) + 0.1 * rng.normal(), [(-5, 5)] * 5, 1000)

    assert bowl(found.x - 2) < 0.2


@pytest.mark.parametrize("name", ["de", "pilot"])
def test_ask_and_tell_match_minimize_in_any_order_and_through_pickling(name):
    minimizer = Minimizer([(-5, 5)] * 3, 60, optimizer=name, x0=[1, 2, 3])
    while not minimizer.done:
        point = minimizer.ask()[-1]
        if len(minimizer.ask()) == 2:
            minimizer = pickle.loads(pickle.dumps(minimizer))
        minimizer.tell(point.tolist(), bowl(point))
    expected = minimize(bowl, [(-5, 5)] * 3, 60, optimizer=name, x0=[1, 2, 3])

    assert sorted(minimizer.result.history.x.tolist()) == sorted(expected.history.x.tolist())
    with pytest.raises(UserError, match="budget is spent"):
        minimizer.ask()


def test_a_wrong_tell_records_nothing():
    minimizer = Minimizer([(0, 1)] * 2, 10)
    points = minimizer.ask()
    for told, values in [(points.round(2), [1, 2, 3]), (points, [1, 2]), (points[[0, 0]], [1, 1])]:
        with pytest.raises(UserError):
            minimizer.tell(told, values)

    assert np.array_equal(minimizer.ask(), points)


def test_the_default_optimizer_loads_no_torch():
    code = (
        "import sys, branchwork.metabbo as m; m.minimize(sum, [(0, 1)], 50); sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("optimizer", ["cmaes", "bipop"])
def test_cma_es_draws_its_first_generation_around_x0(optimizer):
    for x0 in (-7, 7):
        found = minimize(lambda x: x @ x, [(-10, 10)] * 10, budget=10, x0=[x0] * 10, optimizer=optimizer)
        assert found.history.x[1:].mean() == pytest.approx(x0, abs=2)
