"""A search that starts from the user's original builds on nothing worse."""

import random

import pytest

from branchwork.workloads import Plan
from support.simulation import MemoryStore, Simulation

ORIGINAL = Plan(starts_from_original=True)
CONFIRMING = Plan(starts_from_original=True, confirms_gains=True)
SEARCHES = [
    *({"scheduler": kind} for kind in ("round-robin", "softmax", "ucb", "random", "pareto")),
    {"traces": None, "strategy": "adaptive"},
]


def searched(score, experiments, plan=CONFIRMING, parallel=2, **fields):
    """`score` is given an experiment's proposal and its parents' scores."""
    keys = {"budget": {"experiments": experiments}, "confirm": None} | fields
    with Simulation(MemoryStore(), plan=plan, **keys) as simulation:
        history = simulation.history

        def outcome(run):
            proposal = history.proposals[run.rerun_of or run.id]
            found = score(proposal, [history.experiments[id].score for id in proposal.parents])
            return found if isinstance(found, str) else [found]

        return simulation.search(outcome, parallel).history


def test_nothing_else_starts_until_the_original_is_recorded():
    with Simulation(MemoryStore(), plan=ORIGINAL) as simulation:
        first = simulation.propose()
        assert simulation.propose() is None
        simulation.finish(first.id, "a crash")
        assert simulation.propose().id == "e0002"


@pytest.mark.parametrize("plan", [ORIGINAL, CONFIRMING])
@pytest.mark.parametrize("search", SEARCHES)
def test_nothing_worse_than_the_original_is_accepted_or_built_on(plan, search):
    def score(proposal, _):
        return 0.7 if proposal.id == "e0001" else random.Random(proposal.id).random()

    history = searched(score, 20, plan, search=search, agent="auto", space={})
    parents = {id for each in history.proposals.values() for id in each.parents}
    accepted = {id for id, each in history.experiments.items() if each.result.status == "accepted"}
    assert len(history.experiments) == 20
    assert parents - {"e0001"}
    assert min(history.experiments[id].score for id in parents | accepted) == 0.7


def test_a_root_that_equals_the_original_is_rejected():
    history = searched(lambda *_: 1, 3, ORIGINAL)
    assert [each.result.status for each in history.experiments.values()] == ["accepted", *["rejected"] * 2]


def test_a_restart_after_failures_must_beat_the_original():
    def score(proposal, parents):
        return "a crash" if parents else 1 if proposal.id == "e0001" else 0.5

    history = searched(score, 7, ORIGINAL, parallel=1, search={"traces": 1, "merge": 0})
    last = history.experiments["e0007"]
    assert (last.proposal.parents, last.result.status, last.result.rival) == ((), "rejected", "e0001")


def test_traces_that_do_not_beat_the_original_leave_the_budget_to_one_that_does():
    history = searched(lambda p, parents: (max(parents, default=0) + 1) * (p.trace == 1), 15)
    assert [trace.proposed for trace in history.traces.values()] == [3, 10, 2]
    assert [each.parents[1:] for each in history.proposals.values() if each.parents[1:]] == [("e0001",)]


@pytest.mark.parametrize("parallel", [1, 2, 8])
def test_the_default_search_drafts_then_improves_then_merges(parallel):
    def score(proposal, parents):
        return 0 if proposal.id == "e0001" else max(parents, default=0) + 1 + proposal.trace / 10

    history = searched(score, 12, parallel=parallel)
    ideas = list(history.proposals.values())[1:]
    drafts = [each.trace for each in ideas if each.parents in ((), ("e0001",))]
    merges = [each for each in ideas if len(each.parents) == 2]
    assert sorted(drafts) == [0, 1, 2]
    assert merges == ideas[-2:]
    assert merges[1].parents[0] == merges[0].id
    assert history.best.id == merges[1].id
    assert {history.proposals[id].trace for each in merges for id in each.parents} == {0, 1, 2}
