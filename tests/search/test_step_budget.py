"""`budget.steps`: what a run is charged, and that the total is kept."""

import json
import sys

import pytest

from branchwork import api
from branchwork.campaign import loop
from branchwork.campaign.opening import Extension
from branchwork.campaign.stages import Ended
from branchwork.config.campaign import Campaign
from branchwork.errors import StudyExhausted, UserError
from branchwork.ledger.events import Stopped
from branchwork.ledger.history import History
from branchwork.search.budget import confirmation_runs, is_hopeless, training_length, trainings_left
from branchwork.search.step_counts import expects_curves
from branchwork.store.progress import save_curves
from branchwork.store.results import StageResult
from support.project import Project
from support.simulation import DEFAULTS, MemoryStore, ScriptedStages, Simulation, noisy_scores

PLAIN = {"traces": None, "inherit": False}
NEVER_BY_CURVES = {"kind": "model", "grace": 10**6}
SCRIPT = {"kind": "script", "metric": "acc"}


@pytest.fixture
def store():
    return MemoryStore()


def simulation(store, steps, stop=NEVER_BY_CURVES, **keys):
    return Simulation(store, **{"budget": {"steps": steps}, "search": PLAIN | {"stop": stop}} | keys)


def upto(last, first=1, stride=1):
    return dict.fromkeys(range(first, last + 1, stride), 0.25)


def report(run, id, **curves):
    save_curves(run.store, run.driver.study.ledger.keys.stage(id, "train"), curves)


def spend(run, outcome=(0.5,), *, stopped=False, seconds=0, **curves):
    """Run one experiment that reports `curves`, and return its steps."""
    id = run.propose().id
    report(run, id, **curves)
    run.pass_time(seconds)
    if stopped:
        run.driver.study.write(lambda _: Stopped(id=id, step=1, value=0.25, bar=1))
    return run.finish(id, outcome).steps


class Training(ScriptedStages):
    """The running stages report one step each in turn, and end at the report at which they are stopped."""

    def __init__(self, run, length, parallel):
        super().__init__(run.store, self.result, parallel)
        self.run, self.length, self.steps = run, length, {}

    def result(self, request):
        return noisy_scores(self.run.history.proposal(request.experiment))

    def wait(self, seconds):
        for id, request in list(self.running.items()) if seconds else ():
            if request.method == "evaluate" or self.steps.get(id) == self.length(id):
                return [self._end(id)]
            self.steps[id] = self.steps.get(id, 0) + 1
            report(self.run, id, loss=upto(self.steps[id]))
            if self.run.driver.study.should_stop(id):
                return [Ended(self.running.pop(id), StageResult(error="was stopped", stopped=True))]
        return []


def train(run, length, parallel):
    """Returns how many steps were reported."""
    before = run.history.usage.steps
    loop.search(run.driver, stages := Training(run, length, parallel))
    assert run.history.usage.steps - before == sum(stages.steps.values())
    return run.history.usage.steps


@pytest.mark.parametrize(
    ("curves", "steps"),
    [
        ({"loss": upto(52)}, 52),
        ({"loss": upto(51, first=0)}, 52),
        ({"loss": upto(300, 100, 100)}, 300),
        ({"loss": upto(300, 0, 100)}, 300),
        ({"loss": upto(1)}, 1),
        ({"loss": upto(500), "val_acc": upto(5)}, 5),
        ({"loss": upto(50), "val_acc": upto(5), "warmup": upto(3), "memory": upto(1)}, 5),
        ({"loss": upto(52), "val_acc": upto(50, 10, 10)}, 52),
        ({"mine": upto(19) | {20: 0.5}, "other": upto(4)}, 20),
    ],
)
def test_a_run_spends_its_last_step_by_the_curve_of_the_score_or_the_coarsest(store, curves, steps):
    with simulation(store, 1000) as run:
        assert spend(run, **curves) == steps == run.history.usage.steps == training_length(run.history)


def test_stopped_and_failed_runs_are_counted_by_the_same_curves_as_finished_ones(store):
    with simulation(store, 1000, workload=SCRIPT) as run:
        assert spend(run, "crashed", batch_loss=upto(70)) == 0
        assert spend(run, acc=upto(20, 10, 10), loss=upto(20), batch_loss=upto(400)) == 20
    with simulation(store, 1000, workload=SCRIPT) as run:
        assert spend(run, stopped=True, acc=upto(10, 10), loss=upto(17), batch_loss=upto(340)) == 17
        assert spend(run, "crashed", loss=upto(7), batch_loss=upto(150)) == 7
        assert spend(run, "crashed", batch_loss=upto(9)) == 0
        assert (run.history.usage.steps, training_length(run.history)) == (44, 20)


@pytest.mark.parametrize("child", [upto(10), upto(20, 11), upto(20, 10), upto(9, 0), upto(20, 20)], ids=len)
def test_a_child_is_charged_only_its_own_steps(store, child):
    with simulation(store, 1000, search={"traces": 1, "inherit": True}) as run:
        assert [spend(run, loss=upto(10)), spend(run, loss=child)] == [10, 10]
        assert run.history.proposals["e0002"].parents == ("e0001",)


@pytest.mark.parametrize("parallel", [1, 3, 8])
@pytest.mark.parametrize(
    ("keys", "total", "experiments", "repeats"),
    [
        ({}, 20, 5, 0),
        ({}, 23, 5, 0),
        ({"stop": "none"}, 20, 5, 0),
        ({"confirm": None}, 40, 8, 2),
        ({"confirm": 50}, 24, 3, 3),
        ({"repeats": 3}, 32, 2, 4),
    ],
)
def test_trainings_of_one_length_all_end_within_the_total(store, parallel, keys, total, experiments, repeats):
    with simulation(store, total, **keys) as run:
        assert train(run, lambda id: 4, parallel) == 4 * (experiments + repeats) <= total
        assert (len(run.history.experiments), len(run.history.repeats)) == (experiments, repeats)
        assert not run.history.stops


@pytest.mark.parametrize(("stop", "spent", "stopped"), [(NEVER_BY_CURVES, 20, ["e0003"]), ("none", 38, [])])
def test_a_run_that_is_longer_than_expected_is_stopped_at_the_total(store, stop, spent, stopped):
    with simulation(store, 20, stop) as run:
        assert train(run, lambda id: 30 if id == "e0003" else 4, parallel=1) == spent
        assert [id for id, stop in run.history.stops.items() if stop.at_limit] == stopped


@pytest.mark.parametrize(("total", "scored"), [(6, ["e0001"]), (20, ["e0001", "e0002"])])
def test_until_there_is_a_score_two_start_and_the_furthest_goes_on(store, total, scored):
    with simulation(store, total) as run:
        train(run, lambda id: 10, parallel=8)
        assert len(run.history.experiments) == 2
        assert [each.id for each in run.history.experiments.values() if each.score is not None] == scored


def test_a_larger_total_extends_a_finished_campaign(store):
    for total, experiments in ((8, 2), (17, 4)):
        with simulation(store, total) as run:
            train(run, lambda id: 4, parallel=2)
            assert len(run.conclude().history.experiments) == experiments
    with simulation(store, 19) as run:
        assert run.driver is None


@pytest.mark.parametrize("curves", [{}, {"acc": upto(1)}], ids=["nothing", "only the score"])
def test_a_workload_without_curves_is_refused_after_one_success_and_loses_nothing(store, curves):
    with simulation(store, 100, workload=SCRIPT) as run:
        spend(run, **curves)
        assert run.propose() is None
        with pytest.raises(UserError, match="counts the steps of learning curves, but no run"):
            run.conclude()
    with simulation(store, 100, workload=SCRIPT) as run:
        assert (run.history.best.id, spend(run, acc=upto(5))) == ("e0001", 5)
        assert run.propose()


def test_a_search_that_moves_to_runs_without_steps_does_not_go_on_for_ever(store):
    with simulation(store, 100) as run:
        spend(run, loss=upto(5))
        run.search(parallel=1)
        assert "the last 20 runs have reported none" in str(run.driver.refusal)


def test_runs_that_all_fail_before_a_step_end_the_campaign(store):
    with simulation(store, 100) as run:
        assert len(run.search(lambda _: "no such module", parallel=1).history.experiments) == 5


def test_failures_among_stopped_runs_are_no_reason_to_give_up(store):
    with simulation(store, 1000) as run:
        spend(run, loss=upto(50))
        for _ in range(21):
            spend(run, "diverged", loss=upto(1))
            spend(run, stopped=True, loss=upto(2))
        assert not is_hopeless(run.history)


@pytest.mark.parametrize(
    ("budget", "runs", "left"),
    [({"steps": 1000}, 4, 12), ({"time": "2000s"}, 1, 11), ({"experiments": 40}, 10, None)],
)
def test_what_is_left_and_what_confirms_are_counted_in_whole_trainings(store, budget, runs, left):
    with simulation(store, None, budget=budget, confirm=None) as run:
        assert trainings_left(run.history, 0) is None
        spend(run, seconds=100, loss=upto(50))
        for _ in range(15):
            spend(run, stopped=True, seconds=20, loss=upto(10))
        assert confirmation_runs(run.history) == runs
        assert trainings_left(run.history, run.history.clock) == (left and pytest.approx(left))


def test_under_a_time_budget_curves_are_no_longer_looked_for_once_a_success_has_none(store):
    with simulation(store, None, "auto", budget={"time": "1h"}) as run:
        assert expects_curves(run.history)
        spend(run)
        assert not expects_curves(run.history)


def test_an_extension_adds_its_steps_once_and_carries_over_what_was_left(store):
    for token, total in (("monday", 10), ("tuesday", 20), ("tuesday", None)):
        with Simulation(store, Extension(token=token, steps=10), search=PLAIN | {"stop": "none"}) as run:
            assert (run.history and run.history.campaign.budget.steps) == total
            if total:
                assert train(run, lambda id: 4, parallel=2) == total // 4 * 4
                run.conclude()


def test_a_campaign_with_a_budget_of_steps_is_extended_by_the_steps_of_whole_trainings(store):
    keys = {"budget": {"steps": 1000}, "search": PLAIN}
    for token, limits, spent in (("monday", (3, 1000), 12), ("tuesday", (None, 24), 24)):
        with Simulation(store, Extension(token=token, experiments=3), **keys) as run:
            budget = run.history.campaign.budget
            assert (budget.experiments, budget.steps) == limits
            assert run.history.campaign.stopping
            assert train(run, lambda id: 4, parallel=1) == spent
            run.conclude()


def test_merges_take_the_last_share_of_the_steps(store):
    with simulation(store, 40, search={"traces": 2, "inherit": True, "merge": 0.2, "stop": "none"}) as run:
        train(run, lambda id: 4, parallel=2)
        assert [each.phase for each in run.history.proposals.values()] == ["grow"] * 8 + ["merge"] * 2


@pytest.mark.parametrize(
    ("keys", "stops"),
    [
        ({"budget": {"time": "1h"}}, False),
        ({"budget": {"time": "1h"}, "search": {"stop": "auto"}}, True),
        ({"budget": {"steps": 100}}, True),
    ],
)
def test_a_campaign_of_an_earlier_format_is_stopped_only_if_it_asks(keys, stops):
    history = History()
    history.first_format = 2
    assert bool(history.with_its_defaults(Campaign.model_validate(DEFAULTS | keys)).stopping) == stops


def test_a_study_keeps_to_its_steps_and_says_when_to_wait(tmp_path):
    study = api.study("s", {"x": {"low": 0, "high": 1}}, store=tmp_path, agent="random", budget={"steps": 9})
    study.add({"x": 0.5}, 1.0)
    trials = [study.ask(), study.ask()]
    with pytest.raises(StudyExhausted, match="until one in flight is told"):
        study.ask()
    for trial in trials:
        trial.report(4, loss=0.1)
        study.tell(trial, 0.1)
    with pytest.raises(StudyExhausted, match="has spent its budget of 9 steps"):
        study.ask()


def test_a_study_whose_trials_report_nothing_says_so_and_can_be_opened_again(tmp_path):
    keys = {"space": {"x": {"low": 0, "high": 1}}, "agent": "random", "budget": {"steps": 9}}
    study = api.study("s", store=tmp_path, **keys)
    study.tell(study.ask(), 1.0)
    with pytest.raises(UserError, match="open the study with the changed budget"):
        study.ask()
    assert api.study("s", store=tmp_path, budget={"steps": 10}).ask().id == "e0002"


@pytest.mark.slow
def test_tune_spends_the_epochs_that_a_script_prints_and_run_adds_more(tmp_path):
    (tmp_path / "train.py").write_text("for epoch in range(3):\n    print(f'epoch {epoch} acc 0.{epoch}')\n")
    command, script = Project(tmp_path).command, [sys.executable, "train.py", "uniform(0,1)"]
    options = ["--name", "c", "--metric", "acc", "--steps", "4", "--parallel", "1", "--agent", "random"]
    command("tune", *options, "--write", "c.yaml", "--", *script, check=True)
    for more, total, spent in (([], 4, 3), (["--steps", "7"], 7, 6)):
        assert f"{spent} of {total} steps" in command("run", "c.yaml", *more, check=True).stdout
    status = json.loads(command("status", "c", "--json").stdout)
    assert (status["steps"], status["budget"]["steps"]) == (6, 7)
