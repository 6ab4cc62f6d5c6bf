"""The extra runs that choose and score a winner where nothing inherits, through the real loop."""

import random
from collections import Counter
from functools import partial
from statistics import fmean

import pytest

from branchwork.ledger.log import Ledger
from branchwork.report.page import render_report
from branchwork.report.status import status_of
from branchwork.report.wording import narrate
from branchwork.store import open_store
from branchwork.store.results import StageResult
from branchwork.workloads import Plan
from support.simulation import MemoryStore, Simulation

KEYS = {
    "confirm": None,
    "plan": Plan(inherits=False),
    "search": {"traces": None},
    "budget": {"experiments": 20},
}


def luck(proposal):
    return random.Random(f"{proposal.seed} {proposal.params}").gauss(0, 1)


def pure_noise(proposal):
    return [0.8 + 0.02 * luck(proposal)]


def exact(proposal):
    return [proposal.params["x"]]


def noisy(proposal):
    return [proposal.params["x"] + 0.1 * luck(proposal)]


def finished(outcome, store=None, seconds=0, parallel=2, **keys):
    """The history and the status. The lines of progress are in `history.lines`."""
    simulation, lines = Simulation(store or MemoryStore(), **KEYS | keys), []
    simulation.listener = lambda history, event: lines.append(narrate(history, event))
    with simulation as run:
        run.search(outcome, parallel, seconds).conclude()
    run.history.lines = lines
    return run.history, status_of(run.store, run.history)


def purposes(history):
    return Counter(each.repeat for each in history.reruns.values())


def test_where_all_are_equal_the_score_is_unbiased_and_its_interval_holds():
    scores = [finished(pure_noise, seed=seed)[1].score for seed in range(100)]
    assert abs(fmean(score.mean for score in scores) - 0.8) < 0.15 * 0.02
    assert fmean(score.low <= 0.8 <= score.high for score in scores) >= 0.92


def test_the_runs_that_score_the_winner_come_after_the_choice_on_seeds_of_their_own():
    history, status = finished(pure_noise)
    assert [each.repeat for each in history.reruns.values()] == ["choose"] * 3 + ["score"] * 2
    runs = history.experiments[status.winner].runs
    assert (status.best, status.params) == (status.winner, history.proposals[status.winner].params)
    assert status.best_score == status.score.mean == pytest.approx(fmean(run.score for run in runs[-2:]))
    assert (status.score.runs, status.confirmed, status.recorded) == (2, True, 20)
    others = {
        run.seed for each in history.experiments.values() for run in each.runs if run.purpose != "score"
    }
    assert len({run.seed for run in runs[-2:]} - others) == 2
    assert "up to 5 more runs confirm the winner" in history.lines[0]
    assert len(status.tied) >= 2


@pytest.mark.parametrize(("goal", "sign"), [("maximize", 1), ("minimize", -1)])
def test_a_lucky_run_does_not_win(goal, sign):
    def outcome(proposal):
        return [sign * (2 if proposal.id == "e0001" else proposal.params["x"] + 0.01 * luck(proposal))]

    history, status = finished(outcome, goal=goal, start=[{"x": 0.0}, {"x": 1.0}], confirm=12)
    assert status.params["x"] > 0.9
    assert sign * status.best_score == pytest.approx(status.params["x"], abs=0.03)
    assert len(history.reruns) == 12


@pytest.mark.parametrize("keys", [{}, {"confirm": 50}, {"start": [{"x": 0.1}]}, {"budget": {"time": "100s"}}])
def test_a_workload_that_repeats_its_score_costs_one_extra_run(keys):
    history, status = finished(exact, seconds=4, parallel=4, **keys)
    best = max(each.params["x"] for each in history.experiments.values())
    assert len(history.reruns) == 1
    assert (status.best_score, status.score.low, status.score.high, status.tied) == (best, best, best, ())
    assert status.beats_start is (True if "start" in keys else None)


def test_with_confirm_0_the_score_is_called_the_best_single_run(tmp_path):
    history, status = finished(pure_noise, open_store(tmp_path), confirm=0)
    assert not history.reruns
    assert status.score.model_dump() == {"mean": history.best.score, "low": None, "high": None, "runs": 1}
    assert not status.confirmed
    assert "the best single run" in render_report(open_store(tmp_path), history)


def test_confirmation_ends_within_the_budget_of_time():
    history, status = finished(noisy, seconds=1, parallel=1, budget={"time": "100s"})
    assert 97 <= history.clock <= 100
    assert len(history.reruns) / len(history.experiments) == pytest.approx(0.25, abs=0.02)
    assert status.score.runs >= 8


def test_time_that_no_confirmation_needs_goes_back_to_the_search():
    assert len(finished(exact, seconds=1, parallel=1, budget={"time": "100s"})[0].experiments) == 99


@pytest.mark.parametrize(("x", "verdicts"), [(0.0, {True}), (1.0, {False, None})])
def test_the_winner_is_compared_with_the_start_point(tmp_path, x, verdicts):
    history, status = finished(noisy, open_store(tmp_path), start=[{"x": x}])
    assert (status.start.id, status.beats_start in verdicts) == ("e0001", True)
    assert len(history.experiments["e0001"].runs) > 1
    assert "start point" in render_report(open_store(tmp_path), history)


def test_noise_seldom_beats_the_start_point():
    wins = [finished(pure_noise, seed=seed, start=[{"x": 0.5}])[1].beats_start for seed in range(40)]
    assert wins.count(True) <= 2


def test_repeats_run_every_experiment_on_the_same_seeds_and_the_agent_is_told_the_mean(tmp_path, monkeypatch):
    (tmp_path / "told.py").write_text(
        "from branchwork.agents.sampling import Random\nheard = []\n"
        "class Agent(Random):\n    def _learn(self, observation): heard.append(observation.y)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    history, status = finished(noisy, repeats=3, confirm=0, agent="told:Agent", budget={"experiments": 5})
    seeds = {frozenset(run.seed for run in each.runs) for each in history.experiments.values()}
    assert ([len(each) for each in seeds], len(history.reruns), status.score.runs) == ([3], 10, 3)
    means = [fmean(run.score for run in each.runs) for each in history.experiments.values()]
    assert __import__("told").heard == pytest.approx(means)
    assert status.best_score == pytest.approx(max(means))


def test_repeats_that_all_agree_need_no_confirmation():
    history, status = finished(exact, repeats=2)
    assert (purposes(history), status.confirmed) == ({"search": 20}, True)


def test_a_setting_that_fails_on_other_seeds_gives_way():
    def outcome(proposal):
        if proposal.params["x"] == 1:
            return "diverged" if proposal.repeat else [1.2]
        return noisy(proposal)

    _, status = finished(outcome, start=[{"x": 0.5}, {"x": 1.0}], confirm=10)
    assert (status.params["x"] < 1, status.confirmed) == (True, True)


def test_a_workload_that_cannot_run_twice_keeps_its_best_and_claims_no_more():
    history, status = finished(lambda proposal: "the folder exists" if proposal.repeat else exact(proposal))
    assert (len(history.reruns), status.confirmed, status.winner) == (4, False, history.best.id)
    assert status.failed_runs == 2


def test_one_failure_costs_no_experiment_the_lead_and_is_reported():
    def outcome(proposal):
        return "the node went down" if proposal.id.endswith("run2") else exact(proposal)

    history, status = finished(outcome)
    assert (status.winner, status.confirmed, status.failed_runs) == (history.best.id, True, 1)


def test_a_score_that_ties_by_chance_is_not_taken_for_exact_where_the_loss_differs():
    def outcome(proposal, metric):
        return StageResult(scores=[round(noisy(proposal)[0])], metrics={metric: luck(proposal)})

    assert len(finished(partial(outcome, metric="val_loss"))[0].reruns) == 5
    assert len(finished(partial(outcome, metric="samples_per_second"))[0].reruns) == 1


@pytest.mark.parametrize("purposes", [("choose", "score"), ("score",)])
def test_a_constraint_is_judged_by_the_mean_of_the_runs(purposes):
    def outcome(proposal):
        slow = proposal.params["x"] == 1 and proposal.repeat in purposes
        return StageResult(
            scores=[noisy(proposal)[0] + (proposal.params["x"] == 1)], metrics={"ms": 50 if slow else 1}
        )

    keys = {"start": [{"x": 1.0}], "constraints": {"ms": {"max": 2}}}
    assert finished(outcome, **keys)[1].params["x"] < 1


@pytest.mark.parametrize("done", range(5))
def test_a_kill_during_confirmation_loses_and_doubles_nothing(done):
    store, calls = MemoryStore(), []

    def outcome(proposal):
        if proposal.repeat and len(calls) == 20 + done and not store.get("killed"):
            store.put("killed", b"1")
            raise KeyboardInterrupt
        calls.append(proposal.id)
        return pure_noise(proposal)

    with pytest.raises(KeyboardInterrupt):
        finished(outcome, store, parallel=1)
    history, status = finished(outcome, store, parallel=1)
    assert len(calls) == len(set(calls)) == 25
    assert history.chosen == finished(pure_noise, parallel=1)[0].chosen
    assert status == status_of(store, Ledger.of(store, "trial").history)


def test_an_extension_confirms_for_what_it_adds_and_more_runs_can_be_asked_for():
    store = MemoryStore()
    assert len(finished(pure_noise, store)[0].reruns) == 5
    assert len(finished(pure_noise, store, budget={"experiments": 22})[0].reruns) == 8
    history, status = finished(pure_noise, store, budget={"experiments": 22}, confirm=10)
    assert (len(history.reruns), status.score.runs >= 4) == (18, True)


def test_after_a_change_a_workload_that_ignores_its_parents_is_trained_and_confirmed_again():
    def outcome(proposal, level):
        return StageResult(
            scores=[level + 0.02 * luck(proposal)], read_parents=False if proposal.parents else None
        )

    store = MemoryStore()
    finished(partial(outcome, level=0.8), store, plan=Plan())
    status = finished(partial(outcome, level=0.4), store, plan=Plan(), code="second")[1]
    assert (status.best_score, status.confirmed) == (pytest.approx(0.4, abs=0.05), True)
    runs = len(Ledger.of(store, "trial").history.reruns)
    history, status = finished(partial(outcome, level=0.8), store, plan=Plan())  # the change is undone
    assert (len(history.reruns), status.best_score) == (runs, pytest.approx(0.8, abs=0.05))


def test_where_children_inherit_nothing_is_trained_again():
    history, status = finished(noisy, plan=Plan(inherits=True))
    assert (history.reruns, status.best, status.confirmed) == ({}, status.winner, False)
    assert status.best_score == history.experiments[status.winner].score
