import random

import pytest

from branchwork.ledger.events import Closed
from branchwork.report.status import status_of
from branchwork.report.wording import narrate
from branchwork.study.more_budget import judge_settings, judge_training, more_budget
from support.simulation import MemoryStore, Simulation

ROOTS = {"search": {"traces": None, "inherit": False}}
SPREAD = [0.1, 0.5, 0.3, 0.2, 0.6, 0.4, 0.0]


def evenly(merits):
    return [(n + 1) / len(merits) for n in range(len(merits))]


def finished(outcome, **keys):
    with Simulation(MemoryStore(), **ROOTS | keys) as run:
        return run.search(outcome, parallel=1).conclude().history


@pytest.mark.parametrize(
    ("merits", "noise", "helps", "reason"),
    [
        ([1, 2, 3, 4], 0, None, "only 4 experiments"),
        ([1] * 12, 0, None, "every score is the same"),
        ([*SPREAD, *SPREAD, 1], 0, True, "improved in the second half"),
        ([1, *SPREAD], 0, True, "among the few so far"),
        ([1, *SPREAD, *SPREAD], 0, None, "came early"),
        ([1, 1, 1, *SPREAD, *SPREAD], 0, None, "gained little"),
        ([*SPREAD, *SPREAD, 1, 1, 1], 0, None, "others come near"),
        ([*SPREAD, 1, *[0.99] * 9], 0, False, "10 experiments score about as well"),
        ([*SPREAD, *SPREAD, 1], 0.2, False, "as little as repeats"),
    ],
)
def test_the_verdict_on_settings(merits, noise, helps, reason):
    verdict = judge_settings(merits, evenly(merits), noise)
    assert verdict.helps is helps
    assert reason in verdict.reason


def test_a_gain_is_late_by_the_budget_and_not_by_the_count_of_scores():
    merits = [*SPREAD, *SPREAD, 1]
    assert judge_settings(merits, [share / 3 for share in evenly(merits)], 0).helps is None


@pytest.mark.parametrize(("rate", "helps"), [(0.9, True), (0.5, False)])
def test_training_that_still_improves_is_worth_more(rate, helps):
    merits = [1 - rate**n for n in range(24)]
    assert judge_training(merits, evenly(merits), 0).helps is helps


def test_confirmation_shows_that_scores_are_only_noise():
    history = finished(
        lambda each: [random.Random(each.seed).random()], budget={"experiments": 20}, confirm=8
    )
    assert "as little as repeats" in more_budget(history).reason


@pytest.mark.parametrize(
    ("where", "experiments", "is_used_up"), [([], 6, True), ([], 5, False), (["n < 5"], 4, True)]
)
def test_a_finite_space_that_is_used_up(where, experiments, is_used_up):
    space = {"n": {"low": 1, "high": 6, "type": "int"}}
    history = finished(
        lambda p: [p.params["n"]], space=space, where=where, budget={"experiments": experiments}
    )
    assert ("every point" in more_budget(history).reason) is is_used_up


def test_an_agent_that_ran_out_of_points():
    history = finished(lambda p: [p.params["x"]], agent={"kind": "sequential", "grid": {"x": [0, 0.5]}})
    assert more_budget(history).helps is False


@pytest.mark.parametrize(
    ("low", "peak", "goal", "found"),
    [
        (2, 30, "minimize", {"n": "high"}),
        (2, 30, "maximize", {"n": "low"}),
        (2, 9, "minimize", {}),
        (1, 30, "maximize", {}),
    ],
)
def test_a_winner_at_an_end_of_its_range_that_can_be_moved(low, peak, goal, found):
    keys = {"space": {"n": {"low": low, "high": 24, "type": "int"}}, "budget": {"experiments": 24}}
    history = finished(lambda each: [abs(each.params["n"] - peak)], goal=goal, **keys)
    assert more_budget(history).at_range_end == found


def test_the_verdict_comes_only_at_the_end_and_is_the_last_line_of_progress():
    with Simulation(store := MemoryStore(), budget={"experiments": 3}) as run:
        assert more_budget(run.search().history) is None
        status = status_of(store, run.conclude().history)
    assert (status.seconds_left, status.more_budget.helps) == (0, None)
    assert status.advice == narrate(run.history, Closed(state="finished"))
    assert status.advice.endswith("run it again with --experiments 6")
