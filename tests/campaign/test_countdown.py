import pytest

from support.simulation import MemoryStore, Simulation
from support.timed import search_in_simulated_time

ROOTS = {"search": {"traces": None, "inherit": False}}


def said(store, seconds, slots=1, **keys):
    lines = []
    with Simulation(store, **ROOTS | keys) as run:
        run.driver.say = lines.append
        search_in_simulated_time(run, lambda _: seconds, slots).conclude()
    return [line.removeprefix("Time left: ") for line in lines if line.startswith("Time left: ")]


def test_a_short_campaign_gets_one_estimate_as_soon_as_there_is_a_result():
    assert said(MemoryStore(), 2, slots=2) == [
        "not known until the first experiment has ended.",
        "about 10s, with up to 2 at a time.",
    ]


def test_a_long_campaign_gets_about_ten():
    lines = said(MemoryStore(), 600, budget={"experiments": 40})
    assert lines[1:3] == ["about 6h30m, with 1 at a time.", "about 5h50m."]
    assert len(lines) == 11


def test_a_time_budget_and_an_extension_are_known_beforehand():
    assert said(MemoryStore(), 600, budget={"time": "1h"})[0] == "about 1h."
    said(store := MemoryStore(), 600)
    assert said(store, 600, slots=4, budget={"experiments": 20})[0] == "about 20m, with up to 4 at a time."


@pytest.mark.parametrize(
    ("code", "first"),
    [
        ("first", "about 2h, with 1 at a time, going by before."),
        ("other", "not known until the first experiment has ended."),
    ],
)
def test_an_earlier_campaign_tells_only_if_it_ran_the_same_workload(code, first):
    said(store := MemoryStore(), 600, name="before")
    assert said(store, 600, learn_from=["before"], agent="auto", code=code)[0] == first
