"""An experiment's runs, as the ledger's entries add up to them."""

import pytest

from branchwork.ledger.events import Changed, Recorded
from branchwork.ledger.log import Ledger
from branchwork.search.repeats import repeat_of, rerun_of
from support.simulation import MemoryStore, Simulation


@pytest.fixture
def run():
    """With e0001 at 0.9 and e0002 at 0.6."""
    with Simulation(MemoryStore()) as run:
        for score in (0.9, 0.6):
            run.finish(run.propose().id, [score])
        yield run


def again(run, proposal, score, **fields):
    run.driver.study.write(lambda _: proposal)
    status = "failed" if score is None else "rejected"
    run.driver.study.write(lambda _: Recorded(id=proposal.id, status=status, score=score, **fields))
    return run.history.experiments[proposal.rerun_of]


def test_a_repeat_is_a_run_of_the_same_experiment_and_can_cost_it_the_lead(run):
    repeated = again(run, repeat_of(run.history, "e0001", "search"), 0.1, seconds=3, tokens=7, cost=0.5)

    first, second = repeated.runs
    assert (second.id, second.score, second.version) == ("e0001-run2", 0.1, "first")
    assert (second.seconds, second.tokens, second.cost) == (3, 7, 0.5)
    assert second.seed != first.seed
    assert (repeated.score, run.history.best.id, run.history.traces[0].head) == (0.5, "e0002", repeated)
    assert (list(run.history.experiments), run.history.usage[:4]) == (["e0001", "e0002"], (2, 1, 7, 0.5))
    assert list(run.history.records) == ["e0001", "e0002"]
    assert [(each["id"], each["score"]) for each in repeated.row()["runs"]] == [
        ("e0001", 0.9),
        ("e0001-run2", 0.1),
    ]
    assert vars(Ledger.of(run.store, "trial").history) == vars(run.history)


def test_a_repeat_can_gain_the_lead(run):
    again(run, repeat_of(run.history, "e0002", "choose"), 1.4)
    assert (run.history.best.id, run.history.best.score) == ("e0002", 1)


def test_runs_that_score_the_winner_are_kept_apart_from_those_that_chose_it(run):
    repeated = again(run, repeat_of(run.history, "e0001", "score"), 0.1)
    assert (repeated.score, repeated.scores("score"), run.history.best) == (0.9, [0.1], repeated)


def test_only_runs_since_the_last_change_are_averaged_and_they_lead(run):
    run.driver.study.write(lambda _: Changed(code="second", outdated=("first",)))
    for score in (0.2, 0.4):
        repeated = again(run, repeat_of(run.history, "e0001", "search"), score)
    assert (repeated.code, repeated.score, run.history.best) == ("second", pytest.approx(0.3), repeated)


def test_a_failed_repeat_is_a_run_with_no_score(run):
    repeated = again(run, repeat_of(run.history, "e0001", "search"), None)
    assert ([each.score for each in repeated.runs], repeated.score) == ([0.9, None], 0.9)


def test_a_rerun_on_the_same_seed_is_no_further_measurement(run):
    assert len(again(run, rerun_of(run.history, "e0001"), 0.1).runs) == 1
    assert repeat_of(run.history, "e0001", "search").id == "e0001-run2"
