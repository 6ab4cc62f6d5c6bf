"""Strategies of the user's own, and the repeats that they can ask for."""

import random

import pytest

from branchwork import api
from branchwork.config.campaign import Search
from branchwork.errors import UserError
from branchwork.ledger.log import Ledger
from branchwork.search import Child, Merge, Repeat, Root
from branchwork.search.conformance import check_strategy
from branchwork.search.planning import build_strategy
from branchwork.store import open_store
from support.simulation import MemoryStore, Simulation

SPACE = {"x": {"low": 0, "high": 1}, "width": {"choices": [1, 2], "per": "trace"}}


class ThriceEach:
    """Repeats each experiment twice before it starts another."""

    def decide(self, view):
        if view.in_flight:
            return None
        short = [each for each in view.experiments.values() if each.score is not None and len(each.runs) < 3]
        return Repeat(short[0].id) if short else Root(0)


class Halving:
    """Each child has half the `x` of the best."""

    def __init__(self, first=1.0):
        self.first = first

    def decide(self, view):
        if view.in_flight:
            return None
        if view.best is None:
            return Root(params={"x": self.first})
        return Child(view.best.id, params={"x": view.best.params["x"] / 2})


class Scripted:
    """Two roots of different widths, and then `then`."""

    then = None

    def decide(self, view):
        count = len(view.experiments)
        return (
            None if view.in_flight else Root(params={"width": count + 1}) if count < 2 else type(self).then()
        )


class Counting:
    calls = 0

    def decide(self, view):
        self.calls += 1
        return Root(self.calls)


class Unseeded:
    def decide(self, view):
        return Root(random.randrange(10**9))


class Endless:
    def decide(self, view):
        return Repeat(view.best.id) if view.best else Root()


class Idle:
    def decide(self, view):
        return None


def own(name, **options):
    return {"traces": None, "strategy": {"kind": f"{__name__}:{name}", **options}}


@pytest.mark.parametrize("space", [None, SPACE])
@pytest.mark.parametrize(
    "search", [{}, *({"scheduler": kind} for kind in ("round-robin", "softmax", "ucb", "random", "pareto"))]
)
def test_every_built_in_passes_the_conformance_suite(search, space):
    check_strategy(build_strategy(Search(**search)), space)


@pytest.mark.parametrize("strategy", [ThriceEach(), Halving()])
def test_a_sound_strategy_of_your_own_passes(strategy):
    check_strategy(strategy)


@pytest.mark.parametrize(
    ("strategy", "rule"),
    [
        (Counting(), "view alone"),
        (Unseeded(), "view alone"),
        (Endless(), "without end"),
        (Idle(), "no experiment"),
    ],
)
def test_an_unsound_one_is_told_why(strategy, rule):
    with pytest.raises(AssertionError, match=rule):
        check_strategy(strategy)


def test_a_strategy_gives_params_and_parents_and_gets_its_options():
    with Simulation(MemoryStore(), search=own("Halving", first=0.8), budget={"experiments": 3}) as run:
        run.search(lambda proposal: [-proposal.params["x"]])
    assert [(each.params["x"], each.parents, each.source) for each in run.history.proposals.values()] == [
        (0.8, (), "strategy"),
        (0.4, ("e0001",), "strategy"),
        (0.2, ("e0002",), "strategy"),
    ]


def test_the_agent_chooses_what_the_strategy_leaves_open():
    space = {"x": {"low": 0, "high": 1}, "y": {"low": 0, "high": 1}}
    with Simulation(MemoryStore(), search=own("Halving"), space=space, budget={"experiments": 2}) as run:
        first, second = run.search().history.proposals.values()
    assert (first.params["x"], second.params["x"], second.source) == (1, 0.5, "random")
    assert first.params["y"] != second.params["y"]


@pytest.mark.parametrize(
    ("then", "cause"),
    [
        (lambda: Child("e0009"), "'e0009', which is not the id of an experiment with a score"),
        (lambda: Merge("e0001", "e0002"), "whose `per: trace` params differ"),
        (lambda: Child("e0001", params={"width": 2}), "changed width"),
        (lambda: Root(params={"x": 7}), "do not fit the space: x"),
        (lambda: Root(-1), "not a whole number from 0"),
        (lambda: "e0001", "not a Root, Child, Merge, Repeat or None"),
        (lambda: 1 / 0, "raised ZeroDivisionError"),
    ],
)
def test_a_decision_that_cannot_be_carried_out_stops_the_run_and_names_the_strategy(monkeypatch, then, cause):
    monkeypatch.setattr(Scripted, "then", then)
    with Simulation(MemoryStore(), search=own("Scripted"), space=SPACE) as run:
        with pytest.raises(UserError, match=f"the strategy {__name__}:Scripted .*{cause}"):
            run.search().conclude()
        assert list(run.history.experiments) == ["e0001", "e0002"]


def test_the_keys_of_fixed_traces_are_refused_beside_another_strategy():
    with pytest.raises(ValueError, match="belong to the strategy traces, not to adaptive"):
        Search(strategy="adaptive", traces=2)


def test_a_repeat_that_was_in_flight_at_a_kill_is_resumed_with_its_seed():
    store, fields = MemoryStore(), {"search": own("ThriceEach"), "budget": {"experiments": 1}}
    with Simulation(store, **fields) as killed:
        killed.finish(killed.propose().id, [0.5])
        seed = killed.history.reruns[killed.driver.propose()].seed
    with Simulation(store, **fields) as run:
        runs = run.search().history.experiments["e0001"].runs
    assert [each.id for each in runs] == ["e0001", "e0001-run2", "e0001-run3"]
    assert runs[1].seed == seed


def test_repeats_run_for_real_on_fresh_seeds_and_their_mean_wins(tmp_path):
    status = api.optimize(
        lambda params, trial: trial.seed % 1000,
        {"x": {"low": 0, "high": 1}},
        experiments=3,
        name="c",
        store=tmp_path,
        search={"strategy": f"{__name__}:ThriceEach"},
        confirm=0,
    )
    experiments = Ledger.of(open_store(tmp_path), "c").history.experiments.values()
    means = {each.id: sum(run.seed % 1000 for run in each.runs) / 3 for each in experiments}
    assert len({run.seed for each in experiments for run in each.runs}) == 9
    assert (status.recorded, status.winner) == (3, max(means, key=means.get))
    assert status.best_score == pytest.approx(max(means.values()))
    assert api.ledger("c", store=tmp_path)["runs"].to_pylist() == [3, 3, 3]
