"""A function of `api.optimize` is stopped at the report that decides it."""

import os
import sys
import threading
import time

import cloudpickle
import pytest

from branchwork import api
from branchwork.errors import CampaignFailed, StoreError
from branchwork.execution import following
from branchwork.ledger.events import Stopped
from branchwork.ledger.log import Ledger
from branchwork.runtime.forks import ForkServer
from branchwork.store import open_store
from branchwork.store.layout import CampaignKeys
from branchwork.store.progress import load_curves
from branchwork.study.early_stopping import Reviewer
from branchwork.study.study import Study

EPOCHS = 52


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(objective, qualities=(0.9, 0.1), stop=None):
    """The rule stops all but the first at step 3."""
    api.optimize(
        objective,
        {"quality": {"low": 0.0, "high": 1.0}},
        experiments=len(qualities),
        start=[{"quality": each} for each in qualities],
        name="c",
        store="store",
        goal="maximize",
        confirm=0,
        search={"parallel": 1, "stop": stop or {"kind": "asha", "metric": "acc", "grace": 3}},
    )
    return Ledger.of(open_store("store"), "c").history


def note(trial, word):
    with (trial.artifacts / "notes.txt").open("a") as notes:
        notes.write(f"{word}\n")


def stored(id, name):
    return (open_store("store").get(f"{CampaignKeys('c').stage(id, 'train').root}/{name}") or b"").decode()


def notes_of(id):
    return stored(id, "artifacts/notes.txt").split()


@pytest.fixture(autouse=True)
def sent_by_value():
    cloudpickle.register_pickle_by_value(sys.modules[__name__])
    yield
    cloudpickle.unregister_pickle_by_value(sys.modules[__name__])


def test_no_epoch_starts_after_the_deciding_report_and_the_function_cleans_up_quietly():
    def objective(params, trial):
        try:
            for epoch in range(1, EPOCHS + 1):
                note(trial, epoch)
                try:
                    trial.report(epoch, acc=params["quality"])
                except Exception:
                    note(trial, "caught")
        finally:
            trial.report(EPOCHS, final=1)
            note(trial, "cleaned")
        return params["quality"]

    history = run(objective)

    assert history.experiments["e0002"].result.status == "stopped"
    assert history.stops["e0002"].step == 3
    assert notes_of("e0002") == ["1", "2", "3", "cleaned"]
    assert len(notes_of("e0001")) == EPOCHS + 1
    curves = load_curves(open_store("store"), CampaignKeys("c").stage("e0002", "train"))
    assert curves == {"acc": {1: 0.1, 2: 0.1, 3: 0.1}}
    assert stored("e0002", "log.txt") == ""


@pytest.mark.slow
def test_a_function_that_swallows_everything_is_ended_at_its_next_report_or_after_a_while(monkeypatch):
    monkeypatch.setattr(following, "_SECONDS_TO_CLEAN_UP", 0.5)

    def objective(params, trial):
        for epoch in range(1, EPOCHS + 1):
            try:
                trial.report(epoch, acc=params["quality"])
            except BaseException:
                note(trial, f"swallowed-{epoch}")
                time.sleep(3600 * (params["quality"] < 0.1))
        note(trial, "finished")
        return params["quality"]

    history = run(objective, (0.9, 0.1, 0.05))

    assert history.stops.keys() == {"e0002", "e0003"}
    assert notes_of("e0002") == notes_of("e0003") == ["swallowed-3"]


def test_reports_from_threads_and_forked_children_take_no_answer_of_the_function():
    def objective(params, trial):
        for epoch in range(1, 7):
            if (child := os.fork()) == 0:
                trial.report(epoch, forked=1)
                os._exit(0)
            thread = threading.Thread(target=trial.report, args=[epoch], kwargs={"threaded": 1})
            thread.start()
            note(trial, epoch)
            os.waitpid(child, 0)
            trial.report(epoch, acc=params["quality"])
            thread.join()
        return params["quality"]

    history = run(objective)

    assert history.experiments["e0001"].score == 0.9
    assert notes_of("e0002") == ["1", "2", "3"]
    assert "Traceback" not in stored("e0002", "log.txt")


def test_the_libraries_of_a_stopped_call_are_loaded_ahead_of_the_next(monkeypatch):
    def objective(params, trial):
        import colorsys

        note(trial, colorsys.__name__)
        trial.report(1, acc=0)

    preloaded = []
    monkeypatch.setattr(ForkServer, "preload", lambda self, modules, **_: preloaded.extend(modules))
    monkeypatch.setattr(Reviewer, "decision", lambda self, id: Stopped(id=id, step=1, value=0, bar=1))
    with pytest.raises(CampaignFailed):
        run(objective, [0.5])

    assert "colorsys" in preloaded


@pytest.mark.slow
def test_a_long_curve_is_judged_only_at_its_lasting_steps(monkeypatch):
    judged = []

    def should_stop(self, id, **_):
        judged.append(next(reversed(self.reviewer.curve_of(id))))
        return False

    def objective(params, trial):
        for batch in range(1, 1201):
            trial.report(batch, acc=0.5)
        return 0.5

    monkeypatch.setattr(Study, "should_stop", should_stop)
    run(objective, [0.5])

    assert judged == sorted({*range(1, 502), *range(510, 1000, 10), 512, 729, 1000, 1024, 1100, 1200})


def test_the_function_goes_on_while_the_store_is_down_and_an_error_of_the_driver_is_raised(monkeypatch):
    def should_stop(self, id, **_):
        raise StoreError("down") if id == "e0001" else ZeroDivisionError

    def objective(params, trial):
        for epoch in range(1, EPOCHS + 1):
            trial.report(epoch, acc=params["quality"])
        return params["quality"]

    monkeypatch.setattr(Study, "should_stop", should_stop)
    with pytest.raises(ZeroDivisionError):
        run(objective)

    history = Ledger.of(open_store("store"), "c").history
    assert history.experiments["e0001"].score == 0.9
    assert history.unfinished == ["e0002"]


def test_nothing_waits_where_stopping_is_off():
    def objective(params, trial):
        trial.report(1, acc=1)
        return len(list(trial.progress.parent.glob("*.pipe")))

    assert run(objective, [0.5], stop="none").experiments["e0001"].score == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("asks", "pruner", "reported"), [(True, None, 3), (False, None, 6), (True, "NopPruner", 6)]
)
def test_under_a_timeout_an_optuna_objective_is_stopped_only_if_it_asks_and_has_no_pruner(
    monkeypatch, asks, pruner, reported
):
    optuna = pytest.importorskip("optuna")

    def objective(trial):
        trial.suggest_float("x", 0, 1)
        for step in range(1, 7):
            trial.report(0.5, step)
            if asks and trial.should_prune():
                raise optuna.TrialPruned
        return 0.5

    def decision(self, id):
        curve = self._curves_now(CampaignKeys("c").stage(id, "train")).get("value", {})
        is_due = id == "e0002" and 3 in curve
        return (
            Stopped(id=id, step=3, value=0.5, bar=1) if is_due and self._history.campaign.stopping else None
        )

    monkeypatch.setattr(Reviewer, "decision", decision)
    keys = {"direction": "maximize", "n_trials": 2, "timeout": 3600, "n_jobs": 1, "confirm": 0}
    api.optimize(
        objective, name="c", store="store", pruner=pruner and getattr(optuna.pruners, pruner)(), **keys
    )

    assert (
        len(load_curves(open_store("store"), CampaignKeys("c").stage("e0002", "train"))["value"]) == reported
    )
    assert stored("e0002", "log.txt") == ""


@pytest.mark.slow
def test_a_long_curve_is_stopped_at_the_very_step_that_uses_up_the_budget():
    def objective(params, trial):
        for batch in range(1, 101 if trial.experiment == "e0001" else 2000):
            trial.report(batch, acc=0.5)
        return 0.5

    rule = {"kind": "median", "metric": "acc"}
    keys = {"budget": {"steps": 1234}, "search": {"parallel": 1, "stop": rule}, "confirm": 0}
    api.optimize(
        objective, {"x": {"low": 0.0, "high": 1.0}}, name="c", store="store", goal="maximize", **keys
    )

    assert Ledger.of(open_store("store"), "c").history.usage.steps == 1234
