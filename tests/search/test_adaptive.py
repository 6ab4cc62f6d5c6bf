"""The search and the agent that a campaign has when its file names neither."""

import math
import random
from collections import Counter

import pytest

from branchwork.config.campaign import Search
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


def test_free_slots_change_nothing_unless_parallel_is_given():
    assert searched(parallel=8).proposals == searched(parallel=1).proposals
    with Simulation(MemoryStore(), **default(search={"parallel": 12})) as run:
        assert all(run.propose() for _ in range(12))


def test_a_time_budget_is_planned_at_the_pace_so_far():
    with Simulation(MemoryStore(), **default(budget={"time": "240s"})) as run:
        history = run.search(rising(run), parallel=1, seconds=10).history
    assert history.proposals == searched().proposals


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
