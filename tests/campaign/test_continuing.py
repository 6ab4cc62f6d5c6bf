"""A stopped experiment is taken up again, from its `resume` folder if that was kept."""

import os
import sys
import time

import pytest

from branchwork import api
from branchwork.campaign.driver import Driver
from branchwork.campaign.loop import InFlight
from branchwork.ledger.events import Stopped
from branchwork.ledger.log import Ledger
from branchwork.report.parts.experiments import note_on
from branchwork.search.repeats import continuation_of, start_point
from branchwork.store import open_store
from branchwork.store.layout import CampaignKeys
from branchwork.store.progress import load_curves
from branchwork.study.advice.suggestions import suggest
from branchwork.study.early_stopping import Reviewer
from branchwork.study.study import Study

SPACE = {"x": {"low": 0.0, "high": 1.0}}
WHOLE_CURVE = {"acc": {epoch: epoch / 10 for epoch in range(1, 7)}}


class Killed(BaseException):
    pass


class Plan:
    """Stops each of `stops` at its step, and takes it up again as the next experiment."""

    def __init__(self):
        self.stops = {"e0001": 2}
        self.before_continuing = lambda study: None


@pytest.fixture(autouse=True)
def plan(tmp_path, monkeypatch):
    plan, usual = Plan(), Study._plan

    def decision(self, id):
        curve = self._curves_now(place(id)).get("acc", {})
        is_due = plan.stops.get(id) in curve and id not in self._history.stops
        return Stopped(id=id, step=plan.stops[id], value=0.0, bar=1.0) if is_due else None

    def next_one(self):
        for id in self.history.stops.keys() & self.history.experiments.keys() - self.history.continued.keys():
            plan.before_continuing(self)
            return continuation_of(self.history, id)
        return usual(self)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Reviewer, "decision", decision)
    monkeypatch.setattr(Study, "_plan", next_one)
    return plan


def place(id):
    return CampaignKeys("c").stage(id, "train")


def history_now():
    return Ledger.of(open_store("store"), "c").history


def kept_files():
    return [key for key in open_store("store").keys("campaigns/c/experiments") if "/resume" in key]


def trainer(*, reads=True, saves_first=True, extra=0):
    def objective(params, trial):
        state, ran = trial.resume / "epoch", 0
        for epoch in range(int(state.read_text()) + 1 if reads and state.exists() else 1, 7):
            ran += 1
            if not saves_first:
                trial.report(epoch, acc=epoch / 10)
            state.write_text(str(epoch))
            (trial.resume / f"seed-{trial.seed}").touch()
            if saves_first:
                trial.report(epoch, acc=epoch / 10)
        return {"score": 0.6 + extra, "metrics": {"ran": ran, "files": len([*trial.resume.iterdir()])}}

    return objective


def run(objective, space=SPACE, **keys):
    keys = {"experiments": 2, "search": {"parallel": 1, "stop": "model"}, "start": [{"x": 0.5}]} | keys
    api.optimize(objective, space, name="c", store="store", goal="maximize", confirm=0, **keys)
    return history_now()


def kill(study):
    raise Killed


def test_a_continuation_goes_on_from_the_last_save_and_is_charged_only_its_new_steps(plan):
    plan.stops, lines = {"e0001": 2, "e0002": 3}, []

    history = run(trainer(), experiments=3, progress=lines.append)

    first, second, last = history.experiments.values()
    assert (last.params, last.proposal.seed) == (first.params, first.proposal.seed)
    assert history.continued == {"e0001": "e0002", "e0002": "e0003"}
    assert [each.result.paused for each in (first, second, last)] == [True, True, False]
    assert [each.result.steps for each in (first, second, last)] == [2, 1, 3]
    assert last.result.metrics == {"ran": 3, "files": 2}
    assert list(history.trainings.lengths) == [6]
    assert load_curves(open_store("store"), place("e0003")) == WHOLE_CURVE
    assert start_point(history) == last
    assert "e0002 started   and continues e0001 after 2 steps, if it resumes from its saved files" in lines
    assert "e0003 started   and continues e0002 after 3 steps" in lines
    assert note_on(history, "e0001").endswith("It was taken up again as e0002.")
    assert (history.pauses.kept, kept_files()) == (set(), [])


@pytest.mark.parametrize(("style", "ran"), [({"saves_first": False}, 5), ({"reads": False}, 6)], ids=str)
def test_the_steps_that_a_continuation_repeats_are_charged(style, ran):
    history = run(trainer(**style))

    result = history.experiments["e0002"].result
    assert (result.metrics["ran"], result.steps, result.steps_taken_over) == (ran, ran, 6 - ran)
    assert load_curves(open_store("store"), place("e0002")) == WHOLE_CURVE


@pytest.mark.slow
def test_no_folder_is_kept_of_a_workload_that_keeps_starting_over(plan):
    plan.stops = {"e0001": 1, "e0002": 2, "e0003": 3, "e0004": 4}

    history = run(trainer(reads=False), experiments=5)

    assert not history.pauses.can_resume
    assert not history.experiments["e0004"].result.paused
    assert note_on(history, "e0005") == "It trains e0004 again from the start."


@pytest.mark.parametrize(
    "keys",
    [{"keep": "needed"}, {"search": {"parallel": 1, "stop": {"kind": "asha", "metric": "acc"}}}],
    ids=str,
)
def test_only_the_model_keeps_folders_and_only_if_all_checkpoints_are_kept(keys):
    history = run(trainer(), **keys)

    assert not history.experiments["e0001"].result.paused
    assert history.experiments["e0002"].result.metrics["ran"] == 6


def test_a_save_that_is_still_being_written_at_the_stop_is_not_kept():
    def objective(params, trial):
        with (trial.resume / "weights").open("w") as weights:
            for epoch in range(1, 7):
                weights.write("half")
                trial.report(epoch, acc=0)
        return 0

    assert not run(objective).experiments["e0001"].result.paused


def test_a_folder_that_is_dropped_early_is_not_used(plan):
    plan.before_continuing = lambda study: study.drop_paused(["e0001", "e0009"])

    assert run(trainer()).experiments["e0002"].result.steps == 6
    assert kept_files() == []


@pytest.mark.slow
@pytest.mark.parametrize("meanwhile", ["nothing", "code", "space", "prune", "a lost file"])
def test_a_folder_outlasts_the_driver_but_not_a_change(plan, meanwhile):
    plan.before_continuing = kill
    with pytest.raises(Killed):
        run(trainer())
    assert history_now().pauses.kept == {"e0001"}
    plan.before_continuing = lambda study: None
    if meanwhile == "prune":
        assert api.prune("c", store="store").experiments == ("e0001",)
        assert kept_files() == []
    if meanwhile == "a lost file":
        open_store("store").delete(next(key for key in kept_files() if "seed-" in key))
    space = {"x": {"low": 0.0, "high": 2.0}} if meanwhile == "space" else SPACE

    history = run(trainer(extra=int(meanwhile == "code")), space)

    result = history.experiments["e0002"].result
    assert result.metrics["ran"] == result.steps == (4 if meanwhile == "nothing" else 6)
    assert kept_files() == []


@pytest.mark.slow
def test_a_folder_is_kept_if_the_driver_dies_before_it_records_the_stopped_run(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Driver, "record", lambda self, id, result: kill(self))
        with pytest.raises(Killed):
            run(trainer())

    assert run(trainer()).experiments["e0002"].result.metrics["ran"] == 4


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["auto", "tpe", "gp", "sequential"])
def test_an_agent_may_be_told_the_same_params_twice(plan, agent):
    plan.stops = {"e0002": 2, "e0004": 2}

    history = run(trainer(), {"x": {"choices": list(range(12))}}, experiments=12, agent=agent, start=[])

    assert len({each.params["x"] for each in history.experiments.values()}) == 10
    with pytest.raises(ValueError, match="e0002 already has these values"):
        suggest(open_store("store"), history, history.proposals["e0003"].params, "a person")


SCRIPT = """
import os, time
done = int(open("model.pt").read()) if os.path.exists("model.pt") else 0
for epoch in range({first}, 7):
    done += 1
    with open("model.tmp", "w") as file:
        file.write(str(done))
    os.replace("model.tmp", "model.pt")
    print(f"epoch {{epoch}} acc={{done / 10}}")
    time.sleep(0 if os.access({marker!r}, os.F_OK) else 2)
"""


@pytest.mark.slow
@pytest.mark.parametrize("first", ["done + 1", "1"])
def test_a_script_goes_on_from_its_files_or_else_starts_without_them(plan, tmp_path, tmp_path_factory, first):
    marker = tmp_path_factory.mktemp("outside") / "continued"
    plan.stops, plan.before_continuing = {"e0001": 4}, lambda study: marker.touch()
    (tmp_path / "train.py").write_text(SCRIPT.format(first=first, marker=str(marker)))

    api.run(
        {
            "name": "c",
            "workload": {"kind": "script", "run": [sys.executable, "train.py", "{x}"], "metric": "acc"},
            "space": SPACE,
            "budget": {"experiments": 2},
            "search": {"parallel": 1, "stop": "model"},
            "confirm": 0,
        },
        store="store",
    )

    stopped, continued = (each.result for each in history_now().experiments.values())
    assert stopped.paused
    assert continued.score == 0.6
    assert continued.steps == 6 if first == "1" else continued.steps < 6
    assert load_curves(open_store("store"), place("e0002")) == WHOLE_CURVE


CLASS = """
class Trainer:
    inherits = False

    def train(self, request):
        state = request.resume / "epoch"
        for epoch in range(int(state.read_text()) + 1 if state.exists() else 1, 7):
            state.write_text(str(epoch))
            request.report(epoch, acc=epoch / 10)

    def evaluate(self, request):
        return 0.6
"""


@pytest.mark.slow
def test_a_class_is_stopped_at_its_report_and_goes_on_from_there(tmp_path):
    (tmp_path / "paused_trainer.py").write_text(CLASS)
    keys = {"name": "c", "workload": "paused_trainer:Trainer", "space": SPACE, "budget": {"experiments": 2}}

    api.run(keys | {"search": {"parallel": 1, "stop": "model"}, "confirm": 0}, store="store")

    assert [each.result.steps for each in history_now().experiments.values()] == [2, 4]


@pytest.mark.slow
def test_an_interrupted_continuation_goes_on_from_its_own_save(tmp_path_factory):
    may_end = tmp_path_factory.mktemp("outside") / "may-end"

    def objective(params, trial):
        state = trial.resume / "epoch"
        first = int(state.read_text()) + 1 if state.exists() else 1
        for epoch in range(first, 7):
            state.write_text(str(epoch))
            trial.report(epoch, acc=epoch / 10)
            while epoch == 4 and not os.access(may_end, os.F_OK):
                time.sleep(0.1)
        return {"score": 0.6, "metrics": {"first": first}}

    def kill_once_it_has_saved(self):
        if open_store("store").get(f"{place('e0002').resume}/epoch") == b"4":
            raise Killed

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(InFlight, "_look_at_curves", kill_once_it_has_saved)
        with pytest.raises(Killed):
            run(objective)
    may_end.touch()

    result = run(objective).experiments["e0002"].result
    assert (result.metrics["first"], result.steps, result.steps_taken_over) == (5, 4, 2)
    assert load_curves(open_store("store"), place("e0002")) == WHOLE_CURVE
