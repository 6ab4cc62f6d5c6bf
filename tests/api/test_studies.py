"""Ask and tell, by several clients at once."""

import json
import multiprocessing
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from branchwork import api
from branchwork.agents import load_runs
from branchwork.errors import StudyExhausted, UserError
from branchwork.store import open_store
from branchwork.store.layout import CampaignKeys
from branchwork.store.results import StageResult, save_result
from branchwork.study.advice.suggestions import suggest
from branchwork.workloads import Evaluation
from support import clients
from support.clients import SPACE, Slow, loss

SPAWN = multiprocessing.get_context("spawn")
POINT = {"x": 0.2, "y": 0.4}
FORKING = """
import multiprocessing, sys
from branchwork import api

study = api.study("shared", {"x": {"low": 0, "high": 1}}, agent="random", store=sys.argv[1])

def work(_):
    study.tell(trial := study.ask(), trial.params["x"])

with multiprocessing.get_context("fork").Pool(3) as pool:
    pool.map(work, range(30), chunksize=1)
"""


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def study():
    return api.study("shared", SPACE, goal="minimize")


def rows(store=None):
    return api.ledger("shared", store=store).to_pylist()


def contents():
    store = open_store(".branchwork")
    return {key: store.get(key) for key in store.keys("")}


def test_three_processes_share_one_study_and_learn_from_each_other(store):
    with SPAWN.Manager() as manager, SPAWN.Pool(3) as pool:
        told = pool.starmap(clients.ask_and_tell, [(store.url, manager.Barrier(3), 20)] * 3, chunksize=1)

    recorded = rows(store.url)
    assert sorted(row["id"] for row in recorded) == sorted(id for mine in told for id in mine)
    assert (
        len({row["id"] for row in recorded})
        == len({(row["params.x"], row["params.y"]) for row in recorded})
        == 60
    )
    assert len({row["seed"] for row in recorded}) == 60
    assert all(row["score"] == loss({"x": row["params.x"], "y": row["params.y"]}) for row in recorded)
    assert api.status("shared", store=store.url).best_score < 1e-3
    [run] = load_runs(store, "shared")
    asks = [row["id"] for row in run.rows("ask")]
    for mine in told:
        known = {observation.context.id for observation in run.behind(asks.index(mine[-1]))[0]}
        assert known >= {id for theirs in told for id in theirs[:-1]}


def test_forked_processes_can_use_the_client_that_they_inherit(s3_url):
    subprocess.run([sys.executable, "-c", FORKING, s3_url], check=True, timeout=300)
    assert len({row["params.x"] for row in rows(s3_url)}) == 30


def test_a_client_killed_between_ask_and_tell_harms_nothing(store):
    study = api.study("shared", SPACE, store=store.url, budget={"experiments": 3})
    (process := SPAWN.Process(target=clients.ask_and_die, args=[store.url])).start()
    process.join()

    study.tell(study.ask(), 1)
    study.tell(study.ask(), 2)
    assert (process.exitcode, study.status().in_flight, study.status().best) == (-9, ("e0001",), "e0003")
    with pytest.raises(StudyExhausted, match="spent its budget of 3 experiments"):
        study.ask()
    study.give_up("e0001")
    study.tell(study.ask(), 3)

    status = study.status()
    assert (status.recorded, status.failed, status.given_up, status.in_flight) == (3, 0, 1, ())


def test_a_client_killed_within_tell_has_told(study):
    trial = study.ask()
    save_result(
        open_store(".branchwork"), CampaignKeys("shared").stage(trial.id, "train"), StageResult(scores=[1])
    )
    with pytest.raises(UserError, match=r"told already \(the score 1\)"):
        study.tell(trial, 2)
    assert [row["score"] for row in rows()] == [1]


@pytest.mark.parametrize("others_ask", [False, True])
def test_a_slow_agent_holds_up_no_other_writer(others_ask):
    Slow.thinking.set(), Slow.may_answer.clear()
    slow, other = (api.study("shared", SPACE, agent="support.clients:Slow") for _ in range(2))
    first, second = other.ask(), slow.ask()
    Slow.thinking.clear()
    with ThreadPoolExecutor(1) as thread:
        asking = thread.submit(slow.ask)
        assert Slow.thinking.wait(60)
        other.tell(first, 1)
        slow.tell(second, 2)  # from another thread of the same client
        other.add(POINT, 3) if not others_ask else other.tell(other.ask(), 3)
        assert (len(rows()), asking.done()) == (3, False)
        Slow.may_answer.set()
        slow.tell(late := asking.result(), 4)

    assert late.id == "e0004"
    assert len({row["params.x"] for row in rows()}) == len({row["seed"] for row in rows()}) == 4
    asks = [row for run in load_runs(open_store(".branchwork"), "shared") for row in run.rows("ask")]
    assert [row["x.x"] for row in asks if row["id"] == late.id] == [late.params["x"]]
    assert (
        sum(row["id"] is None for row in asks) == others_ask
    )  # it is asked again only if its point was taken


def test_threads_share_one_client(study):
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda _: study.tell(trial := study.ask(), loss(trial.params)), range(24)))
    assert len({(row["id"], row["params.x"]) for row in rows()}) == 24


@pytest.mark.parametrize("agent", ["auto", "sobol", "tpe", "support.clients:Counting"])
def test_clients_in_turn_or_a_new_one_each_time_propose_what_one_would(agent):
    def points(name, client):
        for number in range(12):
            client(number).tell(trial := client(number).ask(), loss(trial.params))
            yield trial.params

    one, *two = (api.study(name, SPACE, agent=agent) for name in ("one", "two", "two"))
    expected = list(points("one", lambda _: one))
    assert list(points("two", lambda number: two[number % 2])) == expected
    assert list(points("new", lambda _: api.study("new", SPACE, agent=agent))) == expected
    store = open_store(".branchwork")
    chunks = [json.loads(store.get(key)) for key in store.keys(CampaignKeys("new").agents)]
    assert sum(entry["stream"] == "tell" for chunk in chunks for entry in chunk["entries"]) == 11


@pytest.mark.parametrize(
    ("result", "score"),
    [
        (np.float32(0.5), 0.5),
        ([1, 2], 1.5),
        ({"score": -3, "metrics": {"ms": 2}}, -3),
        (Evaluation(scores=[4]), 4),
        (0, 0),
        (None, None),
        (float("nan"), None),
        ([1, float("inf")], None),
    ],
)
def test_it_is_told_what_an_objective_may_return(study, result, score):
    api.study("shared").tell(study.ask().id, result)
    assert [(row["score"], row["status"]) for row in rows()] == [
        (score, "failed" if score is None else "accepted")
    ]


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda study: study.tell("e0001", 2), r"e0001 has been told already \(the score 1\)"),
        (lambda study: study.give_up("e0001"), "told already"),
        (lambda study: study.tell("e0002", 2), "e0002 was given up"),
        (lambda study: study.tell("e0009", 2), "no experiment 'e0009'; they run from e0001 to e0003"),
        (lambda study: study.tell(3, 2), "give a trial or its id"),
        (lambda study: study.tell("e0003", "good"), "must be a number"),
        (lambda study: study.tell("e0003", {"accuracy": 1}), "scores: is required"),
        (lambda study: study.tell("e0003", []), "at least 1 item"),
        (lambda study: study.add({"x": 2, "y": 0}, 1), "x: "),
        (lambda study: study.add({"x": 0}, 1), "y: no value was given"),
        (lambda study: study.add(POINT | {"z": 0}, 1), "'z' is not in the space"),
        (lambda study: study.add(POINT, "good"), "must be a number"),
        (lambda study: study.report("e0003", 1, {"loss": "low"}), "must be numbers"),
        (lambda study: api.study("shared", goal="maximize"), "goal was 'minimize' and is now 'maximize'"),
        (lambda study: api.study("shared", {"x": SPACE["x"]}), "space.y was removed"),
        (lambda study: api.study("shard"), "there is no study 'shard'.*did you mean 'shared'"),
        (lambda study: api.study("other", SPACE, agent="sobel"), "did you mean 'sobol'"),
        (lambda study: api.study("other", SPACE, workload="command"), "takes no workload"),
        (lambda study: api.optimize(loss, SPACE, name="shared", experiments=9), "shared is a study"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(study, mistake, cause):
    study.tell(study.ask(), 1), study.give_up(study.ask()), study.ask()
    before = contents()
    with pytest.raises(UserError, match=cause):
        mistake(study)
    assert contents() == before


def test_a_trial_of_another_study_is_refused(study):
    study.ask()
    with pytest.raises(UserError, match="is a trial of other"):
        study.tell(api.study("other", SPACE).ask(), 1)


def test_a_campaign_with_a_workload_is_no_study():
    api.optimize(lambda params: 1, SPACE, name="own", experiments=1)
    with pytest.raises(UserError, match="runs a workload of its own"):
        api.study("own")


@pytest.mark.parametrize("again", [False, True])
def test_a_client_writes_nothing_to_a_study_that_was_deleted(study, again):
    trial = study.ask()
    api.delete("shared")
    if again:
        api.study("shared", SPACE).ask()
    before = contents()
    with pytest.raises(UserError, match="has been deleted"):
        study.tell(trial, 1)
    assert contents() == before


def test_added_results_start_points_and_suggestions_all_count():
    study = api.study("shared", SPACE, goal="minimize", start=[{"x": 0.5, "y": 0.5}])
    assert study.add({"x": np.float32(0.1), "y": 1}, 0.25) == "e0001"
    suggest(open_store(".branchwork"), study._history, POINT, "person")
    assert [study.ask().params for _ in range(2)] == [{"x": 0.5, "y": 0.5}, POINT]
    status = study.status()
    assert (status.state, status.winner, status.params) == ("open", "e0001", {"x": 0.1, "y": 1})
    assert load_runs(open_store(".branchwork"), "shared")[0].rows("tell")[0]["y"] == 0.25


def test_failures_never_close_a_study(study):
    for _ in range(25):
        study.tell(study.ask(), None)
    assert study.ask().id == "e0026"


def test_a_change_of_the_space_reaches_a_client_that_is_open(study):
    study.tell(study.ask(), 1)
    api.study("shared", SPACE | {"x": {"low": 5, "high": 6}})
    assert (5 <= study.ask().params["x"] <= 6, study.status().goal) == (True, "minimize")


def test_a_list_of_points_runs_out():
    study = api.study("shared", {"x": {"choices": [1, 2]}}, agent="sequential")
    assert [study.ask().params["x"] for _ in range(2)] == [1, 2]
    with pytest.raises(StudyExhausted, match="no more points"):
        study.ask()


def test_curves_show_at_once_and_can_stop_a_trial():
    study = api.study("shared", SPACE, search={"stop": {"kind": "asha", "metric": "acc", "grace": 1}})
    good, poor = study.ask(), pickle.loads(pickle.dumps(study.ask()))
    for step in (1, 2):
        good.report(step, acc=0.9)
    study.tell(good, 0.9)
    poor.report(1, acc=0.1)
    assert api.curves("shared", poor.id).to_pylist() == [
        {"id": "e0002", "metric": "acc", "step": 1, "value": 0.1}
    ]
    assert poor.should_stop()
    study.tell(poor, 0.1)
    assert [row["status"] for row in rows()] == ["accepted", "stopped"]


def test_report_and_export_work_as_on_any_campaign(study, tmp_path):
    for _ in range(9):
        study.tell(trial := study.ask(), loss(trial.params))
    study.give_up(study.ask()), study.ask()
    status = study.status()
    assert f"{status.best} is the winner so far" in api.report("shared").read_text()
    assert json.loads((api.export("shared", tmp_path / "out") / "params.json").read_text()) == status.params


def test_a_tuple_is_refused_and_the_trial_can_still_be_told(tmp_path):
    study = api.study("s", {"x": {"low": 0, "high": 1}}, store=tmp_path)
    with pytest.raises(UserError, match="is a tuple"):
        study.tell(trial := study.ask(), (1, 3))
    study.tell(trial, [1, 3])
    assert study.status().best_score == 2


def test_a_choice_that_changes_only_its_type_is_a_change(tmp_path):
    for choice in (1, 1.0, True):
        study = api.study("s", {"x": {"choices": [choice]}, "y": {"low": 0, "high": 1}}, store=tmp_path)
        assert repr(study.ask().params["x"]) == repr(choice)
