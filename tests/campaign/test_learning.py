"""Which campaign a nightly run learns from, and a final test that nothing learned from has seen."""

import json
from datetime import datetime

import pytest

from branchwork import api
from branchwork.campaign.final_test import final_test
from branchwork.campaign.loop import save_splits
from branchwork.campaign.opening import Extension
from branchwork.campaign.prepare import prepare
from branchwork.campaign.sources import for_todays_data
from branchwork.campaign.takeover import take_over
from branchwork.config.loading import load_campaign
from branchwork.config.settings import Settings
from branchwork.data import Splits
from branchwork.errors import UserError
from branchwork.execution.splits import fetch_splits
from branchwork.report.wording import narrate
from branchwork.store.layout import CampaignKeys
from support.simulation import ScriptedStages, Simulation
from support.travelling import write_campaign


@pytest.fixture
def night(tmp_path, folder_store):
    """Records one experiment as `nightly` would. Returns the campaign's name, and those it learns from."""
    days = iter(range(1, 32))

    def run(items, outcome=(0.5,), **keys):
        file, day = write_campaign(tmp_path, "trip", **{"agent": "auto"} | keys), next(days)
        (tmp_path / "items.jsonl").write_text("".join(f'{{"id": {id}}}\n' for id in range(items)))
        given = prepare(load_campaign(file), tmp_path, Settings(store=folder_store.url))
        simulation = Simulation(folder_store)
        simulation.setup = setup = for_todays_data(given, str(day), datetime(2027, 1, day))
        with take_over(setup, lambda *_: None, Extension(token=str(day))) as driver:
            save_splits(driver)
            simulation.driver, simulation.history = driver, driver.history
            simulation.finish(driver.propose(), outcome)
        return setup.campaign.name.replace("-2027-01", ""), list(driver.history.earlier)

    return run


def test_new_data_learns_from_the_campaign_that_ran_last(night):
    assert [night(10), night(11), night(11), night(12), night(10), night(13)] == [
        ("trip", []),
        ("trip-02", ["trip"]),
        ("trip-02", ["trip"]),
        ("trip-04", ["trip-2027-01-02"]),
        ("trip", []),
        ("trip-06", ["trip"]),
    ]


def test_a_predecessor_with_no_score_or_a_damaged_split_is_passed_over(night, folder_store):
    assert [night(10), night(11, "boom"), night(12)][-1] == ("trip-03", ["trip"])
    for key in folder_store.keys("splits"):
        folder_store.put(key, b"{")
    assert night(13) == ("trip-04", [])


def test_a_predecessor_may_be_deleted(night, folder_store):
    assert [night(10), night(11), night(12)][-1] == ("trip-03", ["trip-2027-01-02"])
    api.delete("trip-2027-01-02", store=folder_store.url)
    assert night(12) == ("trip-03", ["trip-2027-01-02"])
    assert folder_store.keys(CampaignKeys("trip-2027-01-02").root) == []


@pytest.mark.parametrize(
    "keys",
    [{"learn_from": []}, {"agent": "random"}, {"space": {"y": {"low": 0, "high": 1}}}, {"space": {}}],
    ids=["turned off", "another agent", "other parameters", "no parameters"],
)
def test_a_campaign_that_cannot_or_must_not_learn_runs_all_the_same(night, keys):
    assert [night(10), night(11, **keys), night(11, **keys)][1:] == [("trip-02", [])] * 2


@pytest.mark.parametrize("keys", [{"learn_from": []}, {"agent": "random"}], ids=["off", "another agent"])
def test_a_campaign_that_has_learned_may_go_on_without(night, keys):
    assert [night(10), night(11), night(11, **keys)][1:] == [("trip-02", ["trip"]), ("trip-02", [])]


def test_the_predecessor_joins_the_campaigns_that_the_file_names(night, folder_store):
    api.study("old", {"x": {"low": 0, "high": 1}}, store=folder_store.url).add({"x": 1}, 1)
    nights = [night(items, learn_from="old") for items in (10, 11, 11)]
    assert [names for _, names in nights] == [["old"], ["old", "trip"], ["old", "trip"]]


def on(store, name, val, test, **keys):
    splits = Splits.from_items({"train": [0], "val": val, "test": test})
    return Simulation(store, name=name, splits=splits, agent="auto", budget={"experiments": 2}, **keys)


def test_the_final_test_leaves_out_what_an_earlier_campaign_validated_on(folder_store, tmp_path):
    with on(folder_store, "old", val=[1, 2], test=[3, 4]) as run:
        save_splits(run.driver)
        run.search()
    with on(folder_store, "new", val=[3], test=[1, 4, 5, 6], learn_from="old") as run:
        assert "the final test leaves out 1 item used" in narrate(run.history, run.history.opened)
        run.finish(run.propose().id, [1])
    tested = []

    def answer(request):
        if request.stage == "test":
            api.delete("old", store=folder_store.url)  # which removes all splits that are not in use
            fetch_splits(folder_store, request.splits, {"test": tmp_path / "test.jsonl"})
            tested.extend(map(json.loads, (tmp_path / "test.jsonl").read_text().splitlines()))
        return [1]

    with on(folder_store, "new", val=[3], test=[1, 4, 5, 6]) as run:  # what it has learned stays learned
        save_splits(run.driver)
        final_test(run.search().driver, ScriptedStages(folder_store, answer))
    assert tested == [4, 5, 6]


def test_a_campaign_that_validated_on_most_test_items_is_refused(folder_store):
    with on(folder_store, "old", val=[1, 2], test=[3]) as run:
        save_splits(run.driver)
        run.search()
    cause = "learn_from: 2 of the 3 test items were validation items of old"
    with pytest.raises(UserError, match=cause), on(folder_store, "new", [3], [1, 2, 4], learn_from="old"):
        pass
