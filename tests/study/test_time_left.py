import random

import pytest

from branchwork.ledger.events import Recorded
from branchwork.store.results import StageResult
from branchwork.study.time_left import TimeLeft, pace_of, time_left, time_left_by_steps
from branchwork.workloads import Plan
from support.simulation import MemoryStore, Simulation, noisy_scores
from support.timed import search_in_simulated_time

ROOTS = {"search": {"traces": None, "inherit": False}}


def costly(proposal):
    return StageResult(scores=noisy_scores(proposal), tokens=100, cost=0.25)


def estimates(store, slots, duration=lambda _: 100, outcome=costly, **keys):
    """At each record of the search: the estimate, and the time that the campaign then really took."""
    found = []

    def listen(history, event):
        if isinstance(event, Recorded) and event.id in history.experiments:
            found.append((time_left(history, history.clock), history.clock))

    with Simulation(store, **ROOTS | keys) as run:
        run.listener = listen
        end = search_in_simulated_time(run, duration, slots, outcome).conclude().history.clock
    return [(left, end - clock) for left, clock in found]


@pytest.mark.parametrize("slots", [1, 4])
@pytest.mark.parametrize(
    "keys",
    [
        {"budget": {"experiments": 14}},
        {"budget": {"experiments": 8}, "repeats": 2},
        {"budget": {"tokens": 1400}, "plan": Plan(only_search_spends=True)},
        {"budget": {"cost": 3.5}, "plan": Plan(only_search_spends=True)},
        {"budget": {"experiments": 6, "time": "1h"}},
        {
            "budget": {"experiments": 99},
            "agent": {"kind": "sequential", "grid": {"x": [0, 0.2, 0.4, 0.6, 1]}},
        },
    ],
    ids=["experiments", "repeats", "tokens", "cost", "two limits", "a grid"],
)
def test_runs_of_equal_length_give_the_exact_time_from_the_first_result_on(slots, keys):
    for left, real in estimates(MemoryStore(), slots, **keys):
        assert (left.most if left else 0) == pytest.approx(real)


def test_what_is_reserved_for_the_final_test_adds_no_time():
    found = estimates(MemoryStore(), 1, budget={"tokens": 1400})
    assert [left.most if left else 0 for left, _ in found] == [real for _, real in found]
    assert len(found) == 7


def test_runs_of_unequal_length_give_about_the_right_time():
    def duration(proposal):
        return 100 * random.Random(proposal.seed).lognormvariate(0, 0.3)

    left, real = estimates(MemoryStore(), 4, duration, budget={"experiments": 40})[15]
    assert left.most == pytest.approx(real, rel=0.15)


def test_the_last_trace_runs_one_experiment_at_a_time_while_it_gains():
    keys = {"search": {"traces": None, "inherit": True}, "budget": {"experiments": 40}}
    scores = {}

    def deeper_is_better(proposal):
        scores[proposal.id] = scores[proposal.parents[0]] + 1 if proposal.parents else proposal.params["x"]
        return [scores[proposal.id]]

    found = estimates(MemoryStore(), 4, outcome=deeper_is_better, **keys)
    (first, real), (late, rest) = found[0], found[-5]
    assert first.least < first.most == pytest.approx(real, rel=0.1)
    assert late.least == late.most == rest


def test_until_scores_are_seen_to_vary_the_confirmation_gives_a_range():
    keys = {"budget": {"experiments": 8}, "confirm": 2}
    left, noisy = estimates(MemoryStore(), 1, **keys)[0]
    _, steady = estimates(MemoryStore(), 1, outcome=lambda proposal: [proposal.params["x"]], **keys)[0]
    assert (left.least, left.most) == (steady, noisy) == (800, 900)


@pytest.mark.parametrize(
    ("budget", "expected"),
    [
        ({"experiments": 9}, None),
        ({"time": "1h"}, TimeLeft(3600, 3600)),
        ({"time": "1h", "experiments": 9}, TimeLeft(None, 3600)),
    ],
)
def test_before_any_result_only_a_time_budget_tells(budget, expected):
    with Simulation(MemoryStore(), budget=budget) as run:
        assert time_left(run.history, 0) == expected


def test_a_time_budget_is_overrun_by_the_last_runs():
    left, real = estimates(MemoryStore(), 1, budget={"time": "450s"})[0]
    assert left.most == real == 400


def test_quick_failures_set_no_pace():
    with Simulation(MemoryStore(), **ROOTS) as run:
        run.finish(run.propose().id, "no such file")
        assert time_left(run.history, 0) is None


def test_an_extension_goes_by_the_pace_and_the_slots_of_before():
    store = MemoryStore()
    estimates(store, 4, budget={"experiments": 8})
    with Simulation(store, budget={"experiments": 20}, **ROOTS) as run:
        assert time_left(run.history, run.history.clock) == TimeLeft(300, 300, 4)
        assert time_left(run.history, run.history.clock, slots=2) == TimeLeft(600, 600, 2)


def test_another_campaigns_pace_serves_until_the_first_result():
    with Simulation(MemoryStore(), **ROOTS) as earlier:
        pace = pace_of(search_in_simulated_time(earlier, lambda _: 100, 1).history)
    with Simulation(MemoryStore(), budget={"experiments": 5}, **ROOTS) as run:
        assert time_left(run.history, 0, pace=pace).most == 500
        id = run.propose().id
        run.pass_time(10)
        run.finish(id, [0.5])
        assert time_left(run.history, 10, pace=pace).most == 40


def test_the_estimate_falls_as_a_run_goes_on_and_stays_once_that_is_overdue():
    with Simulation(MemoryStore(), budget={"experiments": 3}, **ROOTS) as run:
        id = run.propose().id
        run.pass_time(100)
        run.finish(id, [0.5])
        run.propose()
        assert time_left(run.history, 130).most == 170
        assert time_left(run.history, 400).most == 200  # the last takes the mean of 100 and 300


def test_running_curves_show_how_long_a_budget_of_steps_lasts():
    with Simulation(MemoryStore(), budget={"steps": 100}, **ROOTS) as run:
        id = run.propose().id
        assert time_left_by_steps(run.history, 30, {id: 0}) is None
        assert time_left_by_steps(run.history, 30, {id: 10}) == TimeLeft(None, pytest.approx(270))


def test_a_huge_budget_of_children_is_estimated_without_going_through_it():
    keys = {"search": {"traces": None, "inherit": True}, "budget": {"experiments": 40}}
    with Simulation(MemoryStore(), **keys) as run:
        history = search_in_simulated_time(run, lambda _: 100, 4, costly).history
    history._campaign = history.campaign.with_experiments(10**12)

    left = time_left(history, history.clock, slots=4)

    assert left.least == pytest.approx(100 * 10**12 / 4, rel=0.05)
    assert left.least < left.most < 100 * 10**12
