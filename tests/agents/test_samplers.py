"""What all built-in proposing agents promise, and what `random`, `sobol` and `tpe` add."""

import math
import statistics

import numpy as np
import pytest
from scipy.stats import qmc

from branchwork.agents import GP, TPE, Context, Parent, Pending, Random, Sobol
from branchwork.agents.sobol_sequence import sobol_point
from branchwork.errors import UserError

TWELVE = {"n": {"low": 1, "high": 4, "type": "int"}, "kind": {"choices": ["a", None, [1, 2]]}}
LINE = {"x": {"low": 0, "high": 1}}

each_agent = pytest.mark.parametrize("cls", [Random, Sobol, GP, TPE])


@each_agent
def test_all_twelve_points_come_before_any_twice_with_failures_and_points_in_flight(cls):
    agent, seen = cls(TWELVE, seed=3), []
    for _ in range(4):
        for x in agent.ask(3)[1]:
            seen.append(str(x))
            agent.tell(x, None if x["n"] == 4 else x["n"])
    assert len(set(seen)) == 12
    assert str(agent.ask(1)[1][0]) in seen


def test_the_last_point_of_a_large_finite_space_is_found():
    agent = Random({"n": {"low": 1, "high": 300, "type": "int", "log": True}})
    assert sorted(x["n"] for x in agent.ask(300)[1]) == list(range(1, 301))


def test_a_point_is_new_again_from_another_parent():
    agent, first = Random({"kind": {"choices": ["a", "b"]}}), Context(parent=Parent(id="e1", score=0))
    agent.tell({"kind": "a"}, 1, first)
    agent.tell({"kind": "b"}, 1, second := Context(parent=Parent(id="e2", score=0)))
    assert [agent.ask(1, context)[1] for context in (first, second)] == [[{"kind": "b"}], [{"kind": "a"}]]


@each_agent
def test_fixed_values_are_kept_and_others_points_in_flight_avoided(cls):
    agent = cls(TWELVE)
    for x in [{"n": n, "kind": kind} for n in (1, 3, 4) for kind in ("a", None, [1, 2])]:
        agent.tell(x, x["n"])
    flying = [Pending(x={"n": 2, "kind": kind}) for kind in ("a", [1, 2])]
    assert agent.ask(1, Context(fixed={"n": 2}, pending=flying))[1] == [{"n": 2, "kind": None}]


@each_agent
def test_an_empty_space_has_one_point(cls):
    agent = cls({})
    for y in range(11):
        agent.tell({}, y)
    assert agent.ask(2)[1] == [{}, {}]


def test_the_documents_say_what_was_known():
    agent = Random(LINE, goal="minimize")
    assert agent.tell({"x": 0.5}, 2, Context(id="e1")) == {"x": {"x": 0.5}, "y": 2, "known": 1}
    agent.tell({"x": 0.2}, 1, Context(id="e2"))
    assert agent.tell({"x": 0.1}, -math.inf, Context(id="e3"))["y"] is None
    [document], [point] = agent.ask(1)
    assert document == {"x": point, "acquisition": None, "last": "e3", "known": 3}
    assert agent.report() == {"x": {"x": 0.2}, "y": 1, "last": "e3", "known": 3, "failures": 1}


def test_an_observation_outside_the_space_is_refused_by_parameter():
    with pytest.raises(UserError, match="x: 2 is outside 0 to 1"):
        Random(LINE).tell({"x": 2}, 0)


def test_sobol_puts_one_point_in_each_of_512_strips():
    assert {int(x["x"] * 512) for x in Sobol(LINE, seed=5).ask(512)[1]} == set(range(512))


@pytest.mark.parametrize(("goal", "sign"), [("maximize", -1), ("minimize", 1)])
def test_tpe_closes_in_on_the_goal(goal, sign):
    agent, misses = TPE(LINE, goal=goal), []
    for _ in range(30):
        [x] = agent.ask(1)[1]
        misses.append(abs(x["x"] - 0.8))
        agent.tell(x, None if x["x"] < 0.2 else sign * misses[-1])
    assert statistics.median(misses[15:]) < 0.15


@pytest.mark.parametrize("dimensions", [1, 2, 7, 19, 20, 300])
def test_the_sobol_points_are_scipys(dimensions):
    for seed, first in [(0, 0), (2**31 - 1, 100_000)]:
        sequence = qmc.Sobol(dimensions, seed=np.random.default_rng(seed))
        expected = (sequence.fast_forward(first) if first else sequence).random(64).tolist()
        assert [sobol_point(dimensions, seed, first + i) for i in range(64)] == expected


def test_sobol_points_reach_as_many_dimensions_as_scipys_and_refuse_more():
    most = qmc.Sobol.MAXDIM
    expected = qmc.Sobol(most, seed=np.random.default_rng(0)).fast_forward(1000).random(1)
    assert [sobol_point(most, 0, 1000)] == expected.tolist()
    with pytest.raises(UserError, match="at most 21,201 parameters"):
        sobol_point(most + 1, 0, 0)


@each_agent
def test_a_conditional_stepped_space_is_run_through_once_without_its_inactive_parameters(cls):
    space = {
        "momentum": {"low": 0.1, "high": 0.3, "step": 0.1, "when": {"optimizer": "sgd"}},
        "optimizer": {"choices": ["adam", "sgd", 1, 1.0]},
    }
    agent, seen = cls(space, **({"warmup": 2} if cls in (GP, TPE) else {})), []
    for y in range(6):
        seen += agent.ask(1)[1]
        agent.tell(seen[-1], y)
    expected = [{"momentum": m, "optimizer": "sgd"} for m in (0.1, 0.2, 0.3)]
    expected += [{"optimizer": optimizer} for optimizer in ("adam", 1, 1.0)]
    assert sorted(map(repr, seen)) == sorted(map(repr, expected))


def test_nothing_repeats_where_only_a_rare_choice_has_a_continuum():
    space = {"kind": {"choices": list(range(30))}, "x": {"low": 0, "high": 1, "when": {"kind": 7}}}
    assert len({str(x) for x in Random(space).ask(60)[1]}) == 60


def test_the_caller_cannot_change_the_space_or_the_agents_memory():
    agent = Sobol({"hidden": {"choices": [[32]]}})
    [document], [point] = agent.ask(1)
    for x in (point, document["x"], agent.tell(point, 1)["x"], agent.report()["x"]):
        x["hidden"].append(10)
    assert agent.ask(1)[1] == [agent.report()["x"]] == [{"hidden": [32]}]


def test_numpy_values_work_wherever_pythons_do():
    space = {"n": {"low": np.int64(1), "high": 9, "type": "int"}, "bias": {"choices": [True, False]}}
    agent = TPE(space, seed=np.int64(1), warmup=np.int8(3))
    context = Context(parent=Parent(id="e1", score=np.float32(1)), metrics={"a": np.float32(2), "b": np.nan})
    told = agent.tell({"n": np.int64(3), "bias": np.True_}, np.float32(0.5), context)
    assert repr((told["x"], told["y"], context.metrics)) == "({'n': 3, 'bias': True}, 0.5, {'a': 2.0})"
    assert agent.tell(told["x"], np.ma.masked)["y"] is None
    assert [x["n"] for x in agent.ask(np.int64(2), Context(fixed={"n": np.int64(4)}))[1]] == [4, 4]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Sobol({"x": {"low": 1, "high": 0}}), "space.x: low"),
        (lambda: Sobol(LINE, goal="min"), "goal: should be 'maximize' or 'minimize'"),
        (lambda: GP(LINE, warmups=3), "unexpected keyword argument 'warmups'"),
        (lambda: Sobol(LINE).tell([0.5], 1), "a point is a mapping"),
        (lambda: Sobol(LINE).tell({"x": 0.5}, "1"), "a score is a number"),
        (lambda: Sobol(LINE).tell({"x": 0.5}, np.ones(2)), "a score is a number"),
        (lambda: Sobol(LINE).ask(1.5), "must be a whole number"),
    ],
)
def test_a_wrong_argument_is_a_user_error(call, message):
    with pytest.raises(UserError, match=message):
        call()


def primed(cls, metrics, score, **goals):
    agent = cls(LINE, **goals)
    for x in Sobol(LINE, seed=9).ask(12)[1]:
        agent.tell(x, score(x["x"]), Context(metrics=metrics(x["x"])))
    for _ in range(6 if cls is GP else 30):
        [x] = agent.ask(1)[1]
        agent.tell(x, score(x["x"]), Context(metrics=metrics(x["x"])))
        yield x["x"]


@pytest.mark.parametrize("cls", [GP, TPE])
def test_it_settles_at_the_limit_of_a_constraint_that_the_scores_lead_beyond(cls):
    tried = list(primed(cls, lambda x: {"ms": 10 * x}, lambda x: x, constraints={"ms": {"max": 4}}))
    assert statistics.median(tried) == pytest.approx(0.4, abs=0.08)


@pytest.mark.parametrize("cls", [GP, TPE])
def test_it_spreads_along_the_front_of_two_objectives(cls):
    """The front runs from 0.1 to 0.5."""
    goals = {"objectives": {"size": "minimize"}}
    tried = list(primed(cls, lambda x: {"size": (x - 0.1) ** 2}, lambda x: -((x - 0.5) ** 2), **goals))
    on_front = [x for x in tried if 0.1 <= x <= 0.5]
    assert len(on_front) >= 2 / 3 * len(tried)  # by chance, 0.4
    assert max(on_front) - min(on_front) > 0.2


def test_the_best_observation_is_neither_infeasible_nor_stopped():
    agent = Sobol(LINE, constraints={"ms": {"max": 4}})
    for y, context in enumerate([{"metrics": {"ms": 4}}, {"metrics": {"ms": 5}}, {}, {"stopped": True}]):
        agent.tell({"x": 0.5}, y, Context(**context))
    assert (agent.report()["y"], agent.report()["failures"]) == (0, 0)
