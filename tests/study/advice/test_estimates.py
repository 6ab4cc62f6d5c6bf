"""What agents are told of an experiment that was stopped early."""

import pytest

from branchwork.agents import load_runs
from branchwork.agents.streams.storage import latest_reports
from branchwork.store.layout import CampaignKeys
from branchwork.store.progress import save_curves
from support.simulation import MemoryStore, Simulation

STOP = {"kind": "asha", "metric": "loss", "goal": "minimize", "grace": 1}
KEYS = {"agent": "tpe", "search": {"traces": 1, "inherit": False, "stop": STOP}}


def start(run, first_loss):
    id = run.propose().id
    save_curves(run.store, CampaignKeys("trial").stage(id, "train"), {"loss": {1: first_loss, 9: 0.0}})
    return id


def stop(run, first_loss):
    assert run.driver.study.should_stop(id := start(run, first_loss))
    assert run.finish(id, "ended").status == "stopped"


def told(store):
    return [(o.y, o.context.stopped) for o in load_runs(store, "trial")[-1].behind(-1)[0]]


@pytest.mark.parametrize("sign", [1, -1])
def test_the_estimate_follows_the_finished_experiments_and_is_the_same_after_a_resume(sign):
    """They score 100 less 10 times their first loss."""
    store, keys = MemoryStore(), KEYS | {"goal": "maximize" if sign == 1 else "minimize"}
    with Simulation(store, **keys) as run:
        for loss in (1, 2, 3):
            run.finish(start(run, loss), [sign * (100 - 10 * loss)])
        stop(run, 5)
        stop(run, None)
        run.finish(start(run, 0), [0])
        run.propose()
    unbroken = told(store)
    assert unbroken[3:] == [(sign * 50, True), (sign * 50, True), (0, False)]
    with Simulation(store, **keys) as run:
        run.propose()
    assert told(store) == unbroken
    assert latest_reports(store, "trial")["tpe"]["failures"] == 0


def test_with_none_finished_there_is_no_estimate_and_still_no_failure():
    with Simulation(store := MemoryStore(), **KEYS) as run:
        start(run, 1)
        stop(run, 5)
        run.propose()
    assert (told(store), latest_reports(store, "trial")["tpe"]["failures"]) == ([(None, True)], 0)
