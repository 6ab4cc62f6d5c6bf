import json
import re
from contextlib import suppress

import pytest

from branchwork import api
from branchwork.campaign import loop
from branchwork.campaign.stages import Ended
from branchwork.config.campaign import Campaign
from branchwork.ledger.stored_campaign import StoredCampaign
from branchwork.report.wording import narrate
from branchwork.store.layout import CampaignKeys
from branchwork.store.progress import MOST_POINTS, add_point, load_curves, save_curves
from branchwork.store.results import StageResult
from branchwork.study.winner import finalists
from support.simulation import DEFAULTS, MemoryStore, ScriptedStages, Simulation

STEPS = 12


def fields(kind="asha", **options):
    return {"search": {"traces": 1, "inherit": False, "stop": {"kind": kind, "metric": "acc", **options}}}


def report(run, id, curve):
    curve = curve if isinstance(curve, dict) else dict(enumerate(curve, 1))
    save_curves(run.store, CampaignKeys("trial").stage(id, "train"), {"acc": curve})


def decision(earlier, curve, **campaign):
    """The stop, if any, of an experiment with `curve`, after finished ones with the `earlier` curves."""
    with Simulation(MemoryStore(), **campaign) as run:
        for each in earlier:
            report(run, id := run.propose().id, each)
            run.finish(id, [0.5])
        report(run, id := run.propose().id, curve)
        assert run.driver.study.should_stop(id) == (id in run.history.stops)
        stop = run.history.stops.get(id)
        return stop and (stop.step, stop.value, stop.bar)


def test_curves_from_before_a_change_stop_no_later_run():
    with Simulation(store := MemoryStore(), **fields()) as run:
        report(run, id := run.propose().id, [0.99] * STEPS)
        run.finish(id, [0.99])
    with Simulation(store, code="the leak is mended", **fields()) as run:
        run.driver.review()
        run.finish(run.propose().id, [0.6])  # the best is run again
        report(run, id := run.propose().id, [0.7] * 3)
        assert (id, run.driver.study.should_stop(id)) == ("e0002", False)


FLAT = [[level] * STEPS for level in (0.1, 0.2, 0.3, 0.4, 0.5)]


@pytest.mark.parametrize(
    ("rule", "curve", "expected"),
    [
        (fields(), [0.39], (1, 0.39, 0.4)),  # third of six, where two go on
        (fields(), [0.4, 0.0], None),  # a tie goes on, and step 2 is no rung
        (fields(), [0.4, 0.0, 0.1, 0.9], (3, 0.1, 0.4)),
        (fields(), [None], (1, None, 0.4)),
        (fields(reduction=2), [0.39], None),
        (fields(grace=4), [0.0] * 3, None),
        (fields(grace=4), [0.0] * 5, (4, 0.0, 0.4)),
        (fields(grace=STEPS), [0.0] * STEPS, None),  # it has all but ended
        (fields(goal="minimize"), [0.39], (1, 0.39, 0.2)),
        (fields() | {"goal": "minimize"}, [0.15], (1, 0.15, 0.4)),  # acc is not the score
        (fields("median"), [0.29], (1, 0.29, 0.3)),
        (fields("median"), [0.3, 0.1, 0.1], None),  # its best so far counts
        (fields("median"), [0.3, None], (2, None, 0.3)),
        (fields("median", startup=6), [0.0], None),
    ],
)
def test_the_rules(rule, curve, expected):
    assert decision(FLAT, curve, **rule) == expected


def test_the_first_experiment_is_never_stopped():
    assert decision([], [None] * 5, **fields()) is None


def test_the_first_steps_of_a_long_curve_are_not_judged():
    assert decision([[0.5] * 1000], [0.1] * 100, **fields()) == (81, 0.1, 0.5)


@pytest.mark.parametrize("ends_meanwhile", [False, True])
def test_one_that_starts_before_any_has_ended_is_not_judged_on_its_first_step(ends_meanwhile):
    with Simulation(MemoryStore(), **fields()) as run:
        first, second = run.propose().id, run.propose().id
        report(run, first, [0.5] * STEPS)
        report(run, second, [0.1] * 4)
        run.pass_time(1)
        if ends_meanwhile:
            run.finish(first, [0.5])
        assert run.driver.study.should_stop(second)
        assert run.history.stops[second].step == 3


def test_rungs_start_at_the_first_step_above_zero():
    earlier = dict.fromkeys(range(0, 1000, 100), 0.5)
    assert decision([earlier], {0: 0.0, 100: 0.6, 200: 0.0, 300: 0.1}, **fields()) == (300, 0.1, 0.5)


@pytest.mark.parametrize("kind", ["asha", "median"])
@pytest.mark.parametrize(("ours", "theirs"), [(32, 128), (128, 32), (50, 30)])
def test_runs_that_report_at_other_intervals_are_compared_at_one_step(kind, ours, theirs):
    def curve(interval, level, end):
        return {step: level + step / 1000 for step in range(interval, end, interval)}

    earlier = [curve(theirs, 0, 2000)] * 5
    assert decision(earlier, curve(ours, 0.001, 1900), **fields(kind)) is None
    assert decision(earlier, curve(ours, -0.2, 1900), **fields(kind)) is not None


@pytest.mark.parametrize(
    "rule", [fields(), fields(reduction=2), fields(grace=7000), fields("median", startup=1)]
)
def test_thinning_changes_no_decision(rule):
    whole = [
        {step: level + step / 10_000 + (step * 7919 % 13) / 1000 for step in range(1, 10_001)}
        for level in (0.1, 0)
    ]
    thinned = {}
    for step in whole[0]:
        add_point(thinned, step, {"theirs": whole[0][step], "ours": whole[1][step]})
    assert len(thinned["ours"]) <= MOST_POINTS
    expected = decision(whole[:1], whole[1], **rule)
    assert decision([thinned["theirs"]], thinned["ours"], **rule) == expected
    assert expected[2] == whole[0][expected[0]]


@pytest.mark.parametrize(
    ("size", "is_stopped"), [({1: 5}, False), ({1: 10}, True), ({1: 20}, True), ({}, False)]
)
def test_a_run_that_may_be_better_on_another_objective_goes_on(size, is_stopped):
    with Simulation(MemoryStore(), **fields(), objectives={"size": "minimize"}) as run:
        keys = CampaignKeys("trial")
        save_curves(
            run.store, keys.stage(run.propose().id, "train"), {"acc": {1: 0.9, 2: 1}, "size": {1: 10}}
        )
        run.finish("e0001", [1])
        save_curves(run.store, keys.stage(run.propose().id, "train"), {"acc": {1: 0.5}, "size": size})
        assert run.driver.study.should_stop("e0002") == is_stopped


def test_an_experiment_that_broke_a_constraint_sets_no_bar():
    assert decision(FLAT, [0.0], **fields(), constraints={"size": {"max": 1}}) is None


def test_a_child_is_not_compared_with_roots():
    assert decision(FLAT[-1:], [0.0], search={"traces": 1, "stop": fields()["search"]["stop"]}) is None


@pytest.mark.parametrize(
    ("stop", "message"),
    [
        ("asha", "stop needs a metric"),
        ({"kind": "asha", "metric": "acc", "startup": 2}, "startup is an option of median"),
        ({"kind": "hyperband"}, "'asha' or 'median'"),
        ({"kind": "model", "reduction": 2}, "reduction is an option of asha"),
    ],
)
def test_a_bad_rule_is_refused(stop, message):
    with pytest.raises(ValueError, match=message):
        Campaign.model_validate(DEFAULTS | {"search": {"stop": stop}})


@pytest.mark.parametrize(
    ("keys", "kind"),
    [
        ({"budget": {"experiments": 5}}, None),
        ({"budget": {"steps": 50}}, "model"),
        ({"budget": {"experiments": 5, "time": "1h"}}, "model"),
        ({"budget": {"steps": 50}, "objectives": {"size": "minimize"}}, None),
        *[({"budget": {"steps": 50}, "search": {"stop": off}}, None) for off in ("none", None, False, "Off")],
        *[({"budget": {"experiments": 5}, "search": {"stop": on}}, "model") for on in ("model", True)],
        ({"budget": {"steps": 50}, "search": {"stop": {"kind": "asha", "metric": "acc"}}}, "asha"),
    ],
)
def test_stopping_is_on_by_default_under_steps_or_time_and_the_ledger_keeps_the_choice(keys, kind):
    campaign = Campaign.model_validate(DEFAULTS | keys)
    for each in (campaign, StoredCampaign.of(campaign).restore()):
        assert (each.stopping and each.stopping.kind) == kind


@pytest.mark.parametrize(
    ("score", "named", "expected"),
    [
        (None, None, (None, None)),
        ("val_loss", None, ("val_loss", "minimize")),
        ("val_loss", "acc", ("acc", "maximize")),
        ("val_loss", "quality", ("quality", None)),
    ],
)
def test_the_model_gets_a_metric_and_a_direction_only_where_they_are_known(score, named, expected):
    workload, stop = {"kind": "script", "metric": score}, {"kind": "model", "metric": named, "grace": 3}
    campaign = Campaign.model_validate(DEFAULTS | {"workload": workload, "search": {"stop": stop}})
    rule = StoredCampaign.of(campaign).restore().stopping
    assert (rule.metric, rule.goal, rule.grace) == (*expected, 3)


def test_the_metric_is_the_workloads_by_default():
    changes = {"workload": {"kind": "script", "metric": "val_acc"}, "search": {"stop": "median"}}
    assert Campaign.model_validate(DEFAULTS | changes).search.stop.metric == "val_acc"


class Killed(BaseException):
    pass


class Training(ScriptedStages):
    """Reports `stride` more steps each time that the loop waits. `kill` is called before and after a stop."""

    def __init__(self, run, stride=1, kill=lambda moment: None):
        super().__init__(run.store, self.result, parallel=1)
        self.run, self.stride, self.kill, self.steps = run, stride, kill, {}

    def result(self, request):
        return [request.params["x"]] if request.method == "evaluate" else StageResult()

    def wait(self, seconds):
        for id, request in list(self.running.items()):
            if self.store.get(request.place.stop) is not None:
                return [Ended(self.running.pop(id), StageResult(error="was stopped", stopped=True))]
            if request.method == "evaluate" or self.steps.get(id, 0) >= STEPS:
                return [self._end(id)]
            self.steps[id] = min(self.steps.get(id, 0) + self.stride, STEPS)
            report(self.run, id, [request.params["x"]] * self.steps[id])
            if self.run.driver.study.reviewer.decision(id):
                self.kill("before")
        return []

    def stop(self, request):
        assert request.experiment in self.run.history.stops
        self.kill("after")
        super().stop(request)


def ledger_of(store):
    """A stopped run is charged all that it has reported, which is more where the loop looks less often."""
    events = [json.loads(store.get(key))["event"] for key in store.keys("campaigns/trial/ledger")]
    for event in (each for each in events if each.get("status") == "stopped"):
        curves = load_curves(store, CampaignKeys("trial").stage(event["id"], "train"))
        assert event.pop("steps") == event.pop("last_step") == max(curves["acc"])
    return [event for event in events if event["kind"] not in ("opened", "closed")]


@pytest.mark.parametrize("kind", ["asha", "median"])
@pytest.mark.parametrize("moment", ["before", "after", "never, but the loop looks less often"])
def test_a_kill_around_each_stop_leaves_the_same_ledger(monkeypatch, kind, moment):
    monkeypatch.setattr(loop, "WAKE_SECONDS", 0)
    with Simulation(MemoryStore(), **fields(kind)) as unbroken:
        loop.search(unbroken.driver, Training(unbroken))
    assert len(unbroken.history.stops) >= 3

    def kill(now):
        if now == moment:
            raise Killed

    store, kills = MemoryStore(), -1
    while len(ledger_of(store)) < len(ledger_of(unbroken.store)):
        kills += 1
        with Simulation(store, **fields(kind)) as run, suppress(Killed):
            loop.search(run.driver, Training(run, stride=4, kill=kill))
    assert ledger_of(store) == ledger_of(unbroken.store)
    assert kills == (len(unbroken.history.stops) if moment in ("before", "after") else 0)


def test_a_stopped_experiment_is_no_failure_and_cannot_win():
    with Simulation(MemoryStore(), **fields(), budget={"experiments": 30}) as run:
        report(run, run.propose().id, [0.5] * STEPS)
        run.finish("e0001", [0.5])
        while proposal := run.propose():
            report(run, proposal.id, [1 / run.history.numbered**2])
            if run.driver.study.should_stop(proposal.id):
                recorded = run.finish(proposal.id, [0.9])  # it ended before it was told
                assert (recorded.status, recorded.score, recorded.error) == ("stopped", None, None)
        assert len(run.history.stops) == 29
        assert run.history.traces[0].head.id == "e0001"
        assert [each.id for each in finalists(run.history)] == ["e0001"]
        assert re.fullmatch(
            "e0030 stopped   at step 1 with 0.001111, where .* was needed", narrate(run.history, recorded)
        )


def test_a_metric_that_train_never_reports_gets_a_warning(caplog):
    with Simulation(MemoryStore(), **fields()) as run:
        run.search()
    assert caplog.messages == ["search.stop: train reported no curve of acc to stop by"]


SCRIPT = """
import json, sys, time
request = json.load(open(sys.argv[2]))
if sys.argv[1] == "evaluate":
    json.dump({"score": 1}, open(request["result"], "w"))
elif request["experiment"] == "e0001":
    open(request["progress"], "w").write('{"step": 1, "acc": 0.9}\\n{"step": 2, "acc": 1}\\n')
else:
    print('{"step": 1, "acc": 0.1}', file=open(request["progress"], "w"), flush=True)
    time.sleep(600)
"""


def test_a_real_process_is_ended(tmp_path):
    (tmp_path / "step.py").write_text(SCRIPT)
    campaign = DEFAULTS | {
        "workload": {"kind": "command", "run": ["branchwork-python", "step.py"]},
        "search": fields()["search"] | {"parallel": 1},
        "budget": {"experiments": 2},
    }
    (tmp_path / "campaign.yaml").write_text(json.dumps(campaign))
    status = api.run(tmp_path / "campaign.yaml", store=tmp_path / "store")
    assert (status.accepted, status.stopped, status.failed, status.winner) == (1, 1, 0, "e0001")


def test_the_metric_gets_a_curve_after_any_number_of_other_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    line = "for n in $(seq 300); do echo n$n=1; done; echo val_loss=2 acc=1"
    workload = {"kind": "script", "run": ["sh", "-c", line], "metric": "acc"}
    search = {"stop": {"kind": "asha", "metric": "val_loss"}}
    api.run({"name": "c", "workload": workload, "search": search, "budget": {"experiments": 1}, "confirm": 0})
    assert {"id": "e0001", "metric": "val_loss", "step": 1, "value": 2} in api.curves("c").to_pylist()
