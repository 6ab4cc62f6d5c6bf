"""How many experiments are in flight on a wide machine, and what the user is told of it."""

import pytest

from branchwork.campaign.parallel import parallel_text
from branchwork.ledger.events import Proposed
from branchwork.search.parallel import most_in_flight
from branchwork.store.progress import save_curves
from support.simulation import MemoryStore, Simulation

GRID = {"x": {"low": 1, "high": 20, "type": "int"}}


def keys(experiments=20, agent="auto", search=None, **fields):
    search = {"traces": None, "inherit": False} | (search or {})
    return {"agent": agent, "search": search, "budget": {"experiments": experiments}} | fields


def searched(run, slots, seconds=0):
    """The runs in flight after each proposal, and the lines that were said. All scores are the same."""
    in_flight, said = [], []

    def note(history, event):
        if isinstance(event, Proposed):
            in_flight.append(len(history.unfinished))

    run.listener, run.driver.say = note, said.append
    run.search(lambda proposal: [0.5], slots, seconds)
    return in_flight, [line for line in said if not line.startswith("Time left")]


@pytest.mark.parametrize(
    ("fields", "slots", "most", "line"),
    [
        (
            keys(),
            64,
            7,
            "at most 5 at a time after the first 7, though 64 would fit, so that the search can learn",
        ),
        (keys(60), 64, 10, "at most 10 at a time"),
        (keys(search={"traces": 3, "inherit": True}), 64, 7, "at most 5 at a time"),
        (keys(agent={"kind": "auto", "warmup": 12}), 64, 12, "at most 5 at a time after the first 12"),
        (keys(), 4, 4, "up to 4 at a time, since no more fit"),
        (keys(7), 64, 7, "up to 64"),
        (keys(9, start=[{"x": n / 10} for n in range(9)]), 64, 9, "up to 64"),
        (keys(agent="sobol"), 64, 20, "up to 64"),
        (keys(space=GRID), 64, 20, "up to 64"),
        (keys(search={"parallel": 12}), 12, 12, "12 at a time, as search.parallel says"),
        (keys(search={"parallel": 20}), 20, 20, "All 20 are chosen before any result is in"),
    ],
    ids=[
        "default",
        "larger",
        "traces",
        "warmup",
        "small",
        "tiny",
        "start",
        "sobol",
        "grid",
        "given",
        "blind",
    ],
)
def test_no_more_are_in_flight_than_leaves_room_to_learn(fields, slots, most, line):
    with Simulation(MemoryStore(), **fields) as run:
        in_flight, (said,) = searched(run, slots)
    assert (max(in_flight), len(in_flight)) == (most, fields["budget"]["experiments"])
    assert line in said
    assert "search.parallel" in said
    assert ("cannot learn" in said) == line.startswith("All")


def test_after_the_warm_up_each_experiment_waits_for_a_result():
    with Simulation(MemoryStore(), **keys()) as run:
        assert searched(run, 64)[0] == [*range(1, 8), *[5] * 13]


def test_a_time_budget_fills_all_slots():
    with Simulation(MemoryStore(), **keys(budget={"time": "10s"})) as run:
        assert max(searched(run, 20, seconds=1)[0]) == 20


@pytest.mark.parametrize(("time", "is_held"), [("1h", True), ("25s", False)])
def test_the_limit_gives_way_only_to_a_time_that_would_end_the_search_first(time, is_held):
    with Simulation(MemoryStore(), **keys(budget={"experiments": 40, "time": time})) as run:
        in_flight, _ = searched(run, 64, seconds=1)
    assert (max(in_flight) == 7, len(in_flight)) == (is_held, 40)


def test_repeats_fill_the_free_slots_and_new_experiments_wait_for_them():
    with Simulation(MemoryStore(), **keys(repeats=3)) as run:
        in_flight, _ = searched(run, 64)
    assert (max(in_flight), len(in_flight)) == (14, 60)


def test_an_extension_counts_the_experiments_that_it_adds():
    store = MemoryStore()
    with Simulation(store, **keys(60)) as run:
        searched(run, 64)
        run.conclude()
    with Simulation(store, **keys(80)) as run:
        assert "at most 5 at a time, so that" in parallel_text(run.history, None)
        assert max(searched(run, 64)[0]) == 5


def test_a_resumed_run_starts_all_that_were_in_flight_and_adds_none_beyond_the_limit():
    store = MemoryStore()
    with Simulation(store, **keys()) as run:
        assert all(run.propose() for _ in range(12))  # `Study.ask` itself holds nobody back
    with Simulation(store, **keys()) as run:
        in_flight, _ = searched(run, 64)
    assert (max(in_flight), len(run.history.experiments)) == (5, 20)


@pytest.mark.parametrize(("stop", "most"), [("auto", 40), ("none", 10)])
def test_a_budget_of_steps_counts_whole_trainings_and_more_where_they_are_stopped(stop, most):
    with Simulation(MemoryStore(), **keys(budget={"steps": 600}, search={"stop": stop})) as run:
        assert "2 at a time until the length of a training is known" in parallel_text(run.history, 64)
        place = run.request(id := run.propose().id, "train").place
        save_curves(run.store, place, {"acc": dict.fromkeys(range(1, 11), 0.5)})
        run.finish(id, [0.5])
        assert most_in_flight(run.history, 0) == most
        assert f"at most {most} at a time, though 64 would fit" in parallel_text(run.history, 64)
