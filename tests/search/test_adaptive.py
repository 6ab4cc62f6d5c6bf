"""The search and the agent that a campaign has when its file names neither."""

import math
import random
from collections import Counter
from itertools import islice

import pytest

from branchwork.config.campaign import Search
from branchwork.store.progress import save_curves
from branchwork.store.results import StageResult
from branchwork.study.cleanup import prunable
from support.simulation import MemoryStore, Simulation


def default(experiments=24, agent="auto", search=None, **fields):
    search = {"traces": None} | (search or {})
    return {"agent": agent, "search": search, "budget": {"experiments": experiments}} | fields


def rising(run):
    """Each experiment adds its x to its parent's score."""

    def outcome(proposal):
        before = sum(run.history.experiments[id].result.score for id in proposal.parents)
        return [before + proposal.params["x"]]

    return outcome


def searched(outcome=rising, parallel=1, store=None, **fields):
    with Simulation(store or MemoryStore(), **default(**fields)) as run:
        return run.search(outcome(run), parallel).history


@pytest.mark.parametrize(
    ("keys", "adaptive", "share"),
    [
        ({}, True, 0),
        ({"parallel": 3, "merge": 0, "inherit": True, "confidence": 0.9}, True, 0),
        ({"traces": 3}, False, 0.2),
        ({"scheduler": "round-robin"}, False, 0.2),
        ({"merge": 0.5}, False, 0.5),
    ],
)
def test_keys_that_fix_the_traces_keep_their_meaning_even_if_every_default_is_spelled_out(
    keys, adaptive, share
):
    for search in (written := Search(**keys), Search(**written.model_dump())):
        assert (search.is_adaptive, search.merge_share) == (adaptive, share)


def test_seven_roots_are_narrowed_to_the_best_which_keeps_its_params():
    history = searched()
    roots = [each for each in history.proposals.values() if not each.parents]
    ranked = sorted(roots, key=lambda root: -root.params["x"])
    sizes = Counter(each.trace for each in history.proposals.values())
    assert [sizes[root.trace] for root in ranked] == [16, 3, 1, 1, 1, 1, 1]
    assert history.best.result.score == pytest.approx(16 * ranked[0].params["x"])


@pytest.mark.parametrize("search", [{}, {"parallel": 4}], ids=["default", "given"])
@pytest.mark.parametrize("limits", [{}, {"time": "1h"}], ids=["experiments", "and a distant time"])
def test_free_slots_cost_a_trace_that_keeps_gaining_no_depth(search, limits):
    wide = searched(parallel=4, search=search, budget={"experiments": 24} | limits)
    assert (wide.best.depth, wide.best.score) == ((serial := searched().best).depth, serial.score)


def test_a_given_number_of_slots_is_filled_with_roots_before_any_result():
    with Simulation(MemoryStore(), **default(search={"parallel": 12})) as run:
        assert all(run.propose() for _ in range(12))


def test_a_time_budget_is_planned_at_the_pace_so_far():
    with Simulation(MemoryStore(), **default(budget={"time": "240s"})) as run:
        history = run.search(rising(run), parallel=1, seconds=10).history
    assert history.proposals == searched().proposals


def test_a_budget_of_steps_is_planned_at_the_steps_of_an_experiment_so_far():
    with Simulation(MemoryStore(), **default(budget={"steps": 5 * 60})) as run:
        while proposal := run.propose():
            place = run.request(proposal.id, "train").place
            save_curves(run.store, place, {"acc": dict.fromkeys(range(1, 6), 0.5)})
            run.finish(proposal.id, rising(run)(proposal))
    assert run.history.proposals == searched(experiments=60).proposals


def test_a_root_that_is_sure_to_survive_does_not_wait_for_a_slow_one():
    with Simulation(MemoryStore(), **default()) as run:
        roots = [run.propose().id for _ in range(7)]
        for score, id in enumerate(roots[:4]):
            run.finish(id, [score])
        assert run.propose() is None  # the three that run may all be better
        run.finish(roots[4], [-1])
        assert (run.propose().parents, run.propose()) == ((roots[3],), None)


def test_a_quick_trace_does_not_run_ahead_of_a_slow_one_while_the_traces_take_turns():
    with Simulation(MemoryStore(), **default(1000)) as run:
        for score in range(47):
            run.finish(run.propose().id, [score])
        slow, *quick = iter(run.propose, None)
        for _ in range(2):
            assert len(quick) > 10
            for each in quick:
                run.finish(each.id, [0])
            quick = list(iter(run.propose, None))
        assert not quick
        run.finish(slow.id, [60])
        assert run.propose().parents == (slow.id,)


@pytest.fixture
def three_roots(monkeypatch):
    monkeypatch.setattr("branchwork.search.adaptive._roots", lambda *_: 3)


def in_flight_after(run, scores):
    """All that start once trace 0 has had children with these scores. Traces 0 to 2 began at 1, 0 and -1."""
    for score in [1, 0, -1, *scores]:
        run.finish(run.propose().id, [score])
    return list(islice(iter(run.propose, None), 8))


@pytest.mark.parametrize(
    ("scores", "keys", "traces"),
    [
        ([2, 3], {}, [0]),
        ([5, 4], {}, [0]),
        ([5, 4], {"search": {"parallel": 8}}, [0, 0]),
        ([5, 0.5, 0.5, 0.5], {}, [0, 0, 1, 0]),
        ([2, 3], {"budget": {"time": "1h"}}, [0, 0, 1, 0, 2, 0, 0, 0]),
    ],
    ids=["gaining", "past its best", "past its best, parallel given", "levelled off", "time budget"],
)
def test_free_slots_go_to_siblings_and_runners_up_where_that_costs_little(three_roots, scores, keys, traces):
    with Simulation(MemoryStore(), **default(100, **keys)) as run:
        started = in_flight_after(run, scores)
    assert [each.trace for each in started] == traces
    assert len({(each.parents, each.params["x"]) for each in started}) == len(started)


def test_a_quick_runner_up_does_not_use_up_the_budget_while_the_leader_runs(three_roots):
    with Simulation(MemoryStore(), **default(100)) as run:
        runner_up = in_flight_after(run, [5, 0.5, 0.5, 0.5])[2]
        run.finish(runner_up.id, [0.1])
        assert run.propose() is None


def one_root(scores):
    """The parents and params that follow a root and children with these scores."""
    with Simulation(MemoryStore(), **default(1000)) as run, pytest.MonkeyPatch.context() as patch:
        patch.setattr("branchwork.search.adaptive.ROOTS", 0)
        for score in scores:
            run.finish(run.propose().id, score if isinstance(score, str) else [score])
        proposal = run.propose()
        (parent,) = proposal.parents
        return parent, proposal.params == run.history.proposals[parent].params


@pytest.mark.parametrize(
    ("scores", "parent", "keeps_params"),
    [
        ([1, 5, 4], "e0003", True),
        ([1, 5, 4, 4.5, 4, 4.5], "e0002", False),  # out of patience
        ([1, 2, 3, 5, 4.5, 4, 3.5], "e0004", False),  # it keeps falling
        ([1, 5, 0], "e0002", False),  # worse than its root
        ([1, 5, "boom"], "e0002", False),
    ],
)
def test_a_trace_goes_on_past_its_best_for_a_while_and_then_back_with_other_params(
    scores, parent, keeps_params
):
    assert one_root(scores) == (parent, keeps_params)


def test_a_slow_starter_takes_over_from_a_trace_that_has_levelled_off():
    def outcome(run):
        def score(proposal):
            depth = run.history.depth_of(proposal) + 1
            return [{0: 10, 1: 1 + 3 * depth}.get(proposal.trace, 0)]

        return score

    best = searched(outcome, experiments=60).best
    assert best.proposal.trace == 1
    assert best.depth > 30


def test_roots_that_fail_are_replaced():
    history = searched(lambda run: lambda proposal: [0.5] if proposal.id in ("e0003", "e0009") else "boom")
    assert [bool(each.parents) for each in history.proposals.values()].index(True) == 14


def test_a_restart_changes_no_decision_and_no_parent_was_prunable():
    def noisy(run):
        return lambda proposal: [random.Random(proposal.seed).random()]

    store, gone = MemoryStore(), set()
    for _ in range(40):
        with Simulation(store, **default(40)) as run:
            gone |= prunable(run.history)
            proposal = run.propose()
            assert not gone & set(proposal.parents)
            run.finish(proposal.id, noisy(run)(proposal))
    assert len(gone) > 15
    assert run.history.proposals == searched(noisy, experiments=40).proposals


GRID = {"x": {"choices": [1, 2, 3, 4]}, "y": {"low": 0, "high": 2, "type": "int"}}


def ignoring(run, score=lambda x: x["x"]):
    return lambda p: StageResult(scores=[score(p.params)], read_parents=False if p.parents else None)


@pytest.mark.parametrize("agent", ["auto", "sobol", "random"])
@pytest.mark.parametrize("search", [{}, {"parallel": 4}, {"traces": 3}, {"inherit": False}])
def test_a_finite_space_whose_parents_are_ignored_runs_each_point_once(agent, search):
    history = searched(ignoring, 4, experiments=12, space=GRID, agent=agent, search=search)
    assert len({tuple(each.params.values()) for each in history.proposals.values()}) == 12


def test_the_default_finds_the_minimum_of_branin_once_it_sees_that_parents_are_ignored():
    def branin(x):
        valley = x["b"] - 5.1 * (x["a"] / math.tau) ** 2 + 5 * x["a"] / math.pi - 6
        return valley**2 + 10 * (1 - 1 / (8 * math.pi)) * math.cos(x["a"]) + 10

    space = {"a": {"low": -5, "high": 10}, "b": {"low": 0, "high": 15}}
    history = searched(lambda run: ignoring(run, branin), experiments=30, space=space, goal="minimize")
    assert sum(bool(each.parents) for each in history.proposals.values()) == 1
    assert history.best.result.score - 0.397887 < 0.1


def test_where_reads_cannot_be_seen_two_children_that_repeat_their_parents_score_show_it():
    history = searched(lambda run: lambda proposal: [proposal.params["x"]])
    assert sum(bool(each.parents) for each in history.proposals.values()) == 2
    assert not history.inherits


def test_inherit_true_is_taken_at_its_word():
    assert searched(ignoring, search={"inherit": True}).inherits
