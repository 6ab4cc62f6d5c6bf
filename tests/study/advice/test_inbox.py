"""The inbox: a person's proposals, and the asynchronous agent's."""

from copy import deepcopy

import pytest

from branchwork.agents import load_runs
from branchwork.agents.streams.storage import latest_reports
from branchwork.errors import UserError
from branchwork.study.advice.async_agent import respond
from branchwork.study.advice.inbox import Advice, Inbox
from branchwork.study.advice.suggestions import suggest, when_it_runs
from support.advising import SPACE, Trial, campaign
from support.simulation import MemoryStore, Simulation

POINT = {"lr": 0.05, "activation": "tanh"}
PER_TRACE = SPACE | {"activation": SPACE["activation"] | {"per": "trace"}}


def sources(trial):
    return [proposal.source for proposal in trial.history.proposals.values()]


def test_suggestions_run_first_in_order_and_once_also_across_a_crash(store):
    trial = Trial(store, agent="random")
    suggest(store, trial.history, POINT, "first")
    suggest(store, trial.history, POINT | {"lr": 0.2}, "second")
    assert trial.advisor.question(trial.history, trial.slot())().source == "first"
    trial.resume()
    trial.propose()
    trial.resume()
    trial.run(3)
    assert sources(trial) == ["first", "second", "random", "random"]
    assert trial.points[0] == POINT
    assert Inbox(store, "trial").entries() == []


def test_the_same_suggestion_is_refused_while_it_waits_and_after_it_ran(folder_store):
    trial = Trial(folder_store)
    suggest(folder_store, trial.history, POINT, "person")
    with pytest.raises(UserError, match="already in the inbox"):
        suggest(folder_store, trial.history, POINT, "person")
    with pytest.raises(UserError, match="suggested before"):
        suggest(folder_store, trial.run(1).history, POINT, "person")


def test_an_entry_that_repeats_an_experiment_is_dropped(folder_store, caplog):
    trial = Trial(folder_store, search={"inherit": False}).run(1)
    with pytest.raises(UserError, match="e0001 already has these values"):
        suggest(folder_store, trial.history, trial.points[0], "person")
    Inbox(folder_store, "trial").post(Advice(params=trial.points[0], source="async", token="t"))
    assert trial.propose().source == "sobol"
    assert "dropped a proposal from async: it repeats e0001" in caplog.text


def test_a_suggestion_goes_to_the_trace_with_its_fixed_values(folder_store):
    trial = Trial(
        folder_store,
        space=PER_TRACE,
        agent={"kind": "sequential", "grid": {"lr": [0.1, 0.2]}},
        search={"traces": 2},
    ).run(2, parallel=1)
    suggest(folder_store, trial.history, POINT, "tanh only")
    suggest(folder_store, trial.history, {"lr": 0.07}, "any trace")
    trial.run(2, parallel=1)
    assert trial.points[2:] == [POINT, {"lr": 0.07, "activation": "relu"}]
    assert [p.parents for p in trial.history.proposals.values()][2:] == [("e0002",), ("e0001",)]


def test_a_suggestion_that_no_trace_could_take_is_refused(folder_store):
    trial = Trial(folder_store, space=PER_TRACE, search={"traces": 1}).run(1)
    [other] = {"relu", "tanh"} - {trial.points[0]["activation"]}
    with pytest.raises(UserError, match="activation: fixed along each trace"):
        suggest(folder_store, trial.history, POINT | {"activation": other}, "person")


def test_entries_that_are_damaged_or_for_an_earlier_space_stop_nothing(folder_store, caplog):
    trial = Trial(folder_store)
    suggest(folder_store, trial.history, POINT, "person")
    folder_store.put(f"{trial.ledger.keys.inbox}/torn.json", b'{"form')
    trial.open(campaign(space={"lr": SPACE["lr"]}), fresh=True)
    assert sources(trial.run(2)) == ["sobol"] * 3
    assert caplog.text.count("torn.json") == 1
    assert "'activation' is not in the space" in caplog.text


def test_an_experiment_is_answered_once_however_often_the_agent_wakes(folder_store):
    trial = Trial(folder_store, async_agent="random").run(3, parallel=1)
    advice = respond(folder_store, trial.history)
    assert respond(folder_store, trial.history) is None
    assert trial.propose().params == advice.params
    trial.propose()
    assert respond(folder_store, trial.history) is None
    Inbox(folder_store, "trial").post(advice)  # a slow run, which read the ledger long ago
    assert sources(trial.run(3)).count("async:random") == 1


def test_the_agent_catches_up_on_experiments_whose_events_were_lost(folder_store):
    trial = Trial(folder_store, async_agent="random").run(4)
    respond(folder_store, trial.history)
    observations, context = load_runs(folder_store, "trial")[-1].behind(0)
    assert [o.context.id for o in observations] == list(trial.history.experiments)
    assert [pending.x for pending in context.pending] == trial.points[4:]


def test_nothing_is_proposed_without_an_async_agent_or_an_experiment(folder_store):
    trial = Trial(folder_store, async_agent="random")
    assert respond(folder_store, trial.history) is None
    trial.open(campaign())
    assert respond(folder_store, trial.run(1).history) is None


def test_the_hooks_filter_unpack_and_plan(folder_store, own_agent):
    kind = own_agent(
        "def trigger_condition(self, experiment): return experiment['trace'] == 1",
        "def unpack_run(self, experiment): return experiment['params'], 7.0",
        "def measurement_plan(self, point): return point | {'lr': sum(self.told) / 100}",
    )
    trial = Trial(folder_store, async_agent=kind).run(6, parallel=1)
    advice = respond(folder_store, trial.history)
    assert (advice.params["lr"], advice.token) == (0.14, "after-e0005")


def test_an_agent_with_its_own_random_stream_does_not_repeat_itself(folder_store, own_agent):
    trial = Trial(folder_store, async_agent=own_agent())
    rates = {respond(folder_store, trial.run(1, parallel=1).history).params["lr"] for _ in range(3)}
    assert len(rates) == 3


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ("def unpack_run(self, experiment): return 1", "unpack_run: it must return x and y"),
        (
            "def measurement_plan(self, point): return point | {'lr': 9}",
            "measurement_plan: .* lr: 9 is outside",
        ),
        (
            "def trigger_condition(self, experiment): return experiment.id",
            "trigger_condition: AttributeError",
        ),
    ],
)
def test_a_faulty_hook_is_named_and_posts_nothing(folder_store, own_agent, method, message):
    kind = own_agent(method)
    trial = Trial(folder_store, async_agent=kind).run(1)
    with pytest.raises(UserError, match=f"{kind} failed in {message}"):
        respond(folder_store, trial.history)
    assert Inbox(folder_store, "trial").entries() == []


def test_a_suggestion_for_a_trace_that_the_merges_skip_is_run():
    store, space = MemoryStore(), {"x": {"low": 0, "high": 1}, "width": {"choices": [1, 2], "per": "trace"}}
    start = [{"x": 0.9, "width": 1}, {"x": 0.8, "width": 1}, {"x": 0.1, "width": 2}]
    keys = {
        "space": space,
        "start": start,
        "search": {"traces": 3, "merge": 0.5},
        "budget": {"experiments": 6},
    }
    with Simulation(store, **keys) as run:
        for _ in start:
            proposal = run.propose()
            run.finish(proposal.id, [proposal.params["x"]])
        suggest(store, run.history, {"x": 0.2, "width": 2}, "person")
        suggested, merge = run.propose(), run.propose()
    assert (suggested.source, suggested.params, suggested.parents) == (
        "person",
        {"x": 0.2, "width": 2},
        ("e0003",),
    )
    assert merge.parents == ("e0001", "e0002")


@pytest.mark.parametrize(
    ("keys", "sentence"),
    [
        ({"budget": {"experiments": 2}}, "again with --experiments 3 or more."),
        ({"budget": {"experiments": 50, "time": "15s"}}, "again with a budget.time above 20s."),
        ({"agent": {"kind": "sequential", "grid": {"x": [0.1]}}}, "It runs when you run trial again."),
    ],
)
def test_what_a_suggestion_needs_is_the_limit_that_was_reached(keys, sentence):
    store = MemoryStore()
    with Simulation(store, **keys) as run:
        run.search(parallel=1, seconds=10).conclude()
    suggest(store, run.history, {"x": 0.5}, "person")
    assert when_it_runs(store, run.history).endswith(sentence)


def test_suggestions_that_wait_count_against_the_budget(folder_store):
    trial = Trial(folder_store, budget={"experiments": 1})
    suggest(folder_store, trial.history, POINT, "person")
    assert "next free slot" in when_it_runs(folder_store, trial.history)
    suggest(folder_store, trial.history, POINT | {"lr": 0.5}, "person")
    assert "--experiments 2 or more" in when_it_runs(folder_store, trial.history)


@pytest.mark.parametrize("kind", ["random", "own"])
def test_the_asynchronous_agents_streams_hold_each_observation_once(own_agent, kind):
    store = MemoryStore()
    trial = Trial(store, async_agent=own_agent() if kind == "own" else kind)
    for _ in range(12):
        respond(store, trial.run(1, parallel=1).history)
    [run] = [run for run in load_runs(store, "trial") if run.start.agent.startswith("async:")]
    assert [len(run.rows(stream)) for stream in ("tell", "ask", "report")] == [12, 12, 12]
    assert [o.context.id for o in run.behind(4)[0]] == list(trial.history.experiments)[:5]
    assert latest_reports(store, "trial")[run.start.agent]["known"] == 12


def test_answers_that_overlap_or_come_late_leave_one_whole_stream():
    store = MemoryStore()
    trial, ledgers = Trial(store, async_agent="random"), []
    for _ in range(4):
        ledgers.append(deepcopy(trial.run(1, parallel=1).history))
    for number in (0, 2, 1, 3):
        before = {key: store.get(key) for key in store.keys(trial.ledger.keys.beliefs)}
        respond(store, ledgers[number])
        if number == 2:  # as if the next answer had read the store before this one wrote to it
            store.values.update(before)
    run = load_runs(store, "trial")[-1]
    assert [row["known"] for row in run.rows("tell")] == [1, 2, 3, 4]
    assert [len(run.behind(ask)[0]) for ask in range(4)] == [1, 2, 3, 4]


def test_an_asynchronous_agent_whose_hooks_have_changed_starts_a_new_run(own_agent, monkeypatch):
    store, kind = MemoryStore(), own_agent()
    trial = Trial(store, async_agent=kind)
    respond(store, trial.run(1, parallel=1).history)
    monkeypatch.setattr(f"{kind.replace(':', '.')}.unpack_run", lambda _, e: (e["params"], 7), raising=False)
    respond(store, trial.run(1, parallel=1).history)
    assert [row["y"] for row in load_runs(store, "trial")[-1].rows("tell")] == [7, 7]
