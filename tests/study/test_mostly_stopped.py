"""What a campaign proposes and says when the model of the curves has stopped most of its experiments."""

import pytest
from rich.console import Console

from branchwork.agents.importance import importance_of
from branchwork.cli.views import ledger_view
from branchwork.ledger.events import Stopped
from branchwork.report.tables import ledger_table
from branchwork.report.wording import stop_text
from branchwork.store.progress import save_curves
from branchwork.study.more_budget import more_budget
from support.simulation import MemoryStore, Simulation

LENGTH = 10
UNIT = {"low": 0, "high": 1}
THREE_POINTS = {"x": {"choices": [0.1, 0.2, 0.3]}}


def simulation(steps=1000, stop="model", **keys):
    search = {"traces": None, "inherit": False, "stop": stop}
    return Simulation(MemoryStore(), **{"budget": {"steps": steps}, "search": search} | keys)


def train(run, score_of, *, stopped=False, chance=0.001):
    """One experiment. A stopped one has reported one step, and is expected to reach its score."""
    proposal, study = run.propose(), run.driver.study
    id, score = proposal.id, score_of(proposal.params)
    curve = dict.fromkeys(range(1, 2 if stopped else LENGTH + 1), score)
    save_curves(run.store, study.ledger.keys.stage(id, "train"), {"acc": curve})
    if stopped:
        bar = run.history.best.score
        study.write(lambda _: Stopped(id=id, step=1, value=score, bar=bar, expected=score, chance=chance))
    run.finish(id, [score])


@pytest.mark.parametrize(("steps", "reason"), [(21, "every point"), (100, "budget to spare")])
def test_a_finite_space_is_not_gone_through_again(steps, reason):
    with simulation(steps=steps, space=THREE_POINTS) as run:
        for number in range(3):
            train(run, lambda params: params["x"], stopped=number > 0)
        assert len({each.params["x"] for each in run.history.experiments.values()}) == 3
        assert run.propose() is None
        assert reason in more_budget(run.conclude().history).reason


def test_without_stopping_a_finite_space_is_gone_through_again():
    with simulation(stop="none", space=THREE_POINTS) as run:
        for _ in range(3):
            train(run, lambda params: params["x"])
        assert run.propose()


def test_listed_points_that_end_before_the_confirmation_leave_budget_to_spare():
    agent = {"kind": "sequential", "points": [{"x": 0.1}, {"x": 0.2}]}
    with simulation(steps=200, agent=agent, confirm=2) as run:
        for number in range(4):
            train(run, lambda params, noise=number / 100: params["x"] + noise)
        assert len(run.history.confirmation) == 2
        assert "budget to spare" in more_budget(run.conclude().history).reason


@pytest.mark.parametrize("goal", ["maximize", "minimize"])
def test_stopped_experiments_that_were_nearly_as_good_speak_against_more_budget(goal):
    sign = 1 if goal == "maximize" else -1
    with simulation(budget={"experiments": 18}, goal=goal) as run:
        for number, merit in enumerate([1, 0.2, 0.1, 0.3, 0.4, 0.5, *[0.99] * 11, 1.5]):
            train(run, lambda _, score=sign * merit: score, stopped=number > 0)
        verdict = more_budget(run.conclude().history)
    assert (verdict.helps, verdict.reason) == (False, "13 experiments score about as well as the best")


def test_importance_goes_by_the_scores_that_were_expected():
    with simulation(space={"x": UNIT, "idle": UNIT}) as run:
        train(run, lambda _: 1)
        for _ in range(19):
            train(run, lambda params: params["x"], stopped=True)
    assert [each.name for each in importance_of(run.history).parameters if each.clear] == ["x"]


def test_the_ledger_says_how_far_each_experiment_came():
    with simulation() as run:
        train(run, lambda _: 0.9)
        train(run, lambda _: 0.5, stopped=True, chance=0.2)
    console = Console(width=300)
    with console.capture() as printed:
        console.print(ledger_view(run.history, {}))
    assert "stopped at step 1 with 0.5; its chance to beat 0.9 is 20%" in printed.get()
    assert ledger_table(run.history)["steps"].to_pylist() == [LENGTH, 1]


def test_a_promising_run_is_told_why_it_waits():
    stop = Stopped(id="e0003", step=2, value=0.5, bar=0.9, expected=0.91, chance=0.58, for_now=True)
    assert "for now, until more have been tried; its chance to beat 0.9 is 58%" in stop_text(stop)
