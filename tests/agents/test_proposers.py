"""What all built-in proposing agents promise, and what `random`, `sobol` and `tpe` add."""

import math
import statistics

import pytest

from branchwork.agents import GP, TPE, Context, Parent, Pending, Random, Sobol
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
