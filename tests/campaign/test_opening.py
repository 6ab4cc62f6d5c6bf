import pytest

from branchwork.campaign.opening import DataChanged, Extension
from branchwork.data import Splits
from branchwork.ledger.log import Ledger
from branchwork.study.changes import CampaignChanged
from support.simulation import MemoryStore, Simulation, noisy_scores


def splits(*train):
    return Splits.from_items({"train": list(train), "val": ["v"], "test": ["t"]})


def complete(store, outcome=noisy_scores, **fields):
    """Run the campaign to its end, and return its history."""
    with Simulation(store, **fields) as run:
        if run.driver:
            run.search(outcome).conclude()
    return Ledger.of(store, "trial").history


def test_a_finished_campaign_that_is_run_again_writes_nothing():
    store = MemoryStore()
    complete(store)
    before = dict(store.values)
    complete(store)
    complete(store, budget={"experiments": 3}, search={"parallel": 7})
    assert store.values == before


def test_an_extension_tests_again_only_if_the_winner_changed():
    store = MemoryStore()
    winner = complete(store).chosen.winner
    same = complete(store, lambda _: [-1] * 8, budget={"experiments": 14})
    assert (len(same.experiments), list(same.looks), same.finished) == (14, [(winner, "first")], True)
    other = complete(store, lambda _: [9] * 8, budget={"experiments": 15})
    assert (other.test.winner, [id for id, _ in other.looks]) == ("e0015", [winner, "e0015"])


@pytest.mark.parametrize(
    ("change", "difference"),
    [
        ({"goal": "minimize"}, "goal was 'maximize' and is now 'minimize'"),
        ({"space": {"x": {"low": 0, "high": 1}, "y": {"low": 0, "high": 1}}}, "space.y was not .* `default`"),
        ({"space": {}}, "space.x was removed"),
        ({"workload": {"kind": "command", "run": ["false"]}}, r"workload.run was \['true'\]"),
        ({"seed": 1}, "seed was 0 and is now 1"),
    ],
)
def test_a_change_to_what_scores_mean_is_refused_with_the_difference(change, difference):
    store = MemoryStore()
    complete(store)
    with pytest.raises(CampaignChanged, match=difference):
        complete(store, **change)


def test_changed_data_is_refused_but_moved_data_is_not():
    store = MemoryStore()
    complete(store, splits=splits(1), data={"path": "here.csv"})
    assert complete(store, splits=splits(1), data={"path": "there.csv"}, budget={"experiments": 13}).finished
    with pytest.raises(DataChanged, match=r"items\.train was 1 and is now 2"):
        complete(store, splits=splits(1, 2), data={"path": "there.csv"})


def test_changed_code_is_recorded():
    store = MemoryStore()
    complete(store)
    history = complete(store, code="second", budget={"experiments": 13}, resources={"train": {"cpus": 2}})
    assert [proposal.code for proposal in history.proposals.values()][-2:] == ["first", "second"]
    assert [id for id, each in history.experiments.items() if each.is_current] == ["e0013"]


@pytest.mark.parametrize("change", [{"goal": "minimize"}, {"code": "mended"}, {"space": {}}])
def test_a_campaign_with_no_success_starts_over_with_new_ids(change):
    store = MemoryStore()
    with Simulation(store) as run:
        run.finish(run.propose().id, "boom")
        run.propose()
    assert sorted(complete(store, **change).experiments) == [f"e{number:04}" for number in range(3, 15)]


def test_an_extension_is_granted_once_for_each_token():
    store = MemoryStore()
    for token, total in (("monday", 4), ("monday", 4), ("tuesday", 8), ("monday", 8)):
        assert len(complete(store, extension=Extension(token=token, experiments=4)).experiments) == total
