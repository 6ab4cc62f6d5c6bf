"""A campaign with `learn_from`: what it refuses, what it keeps, and what its agent is given."""

import optuna
import pytest

from branchwork import api
from branchwork.config.campaign import Campaign
from branchwork.errors import UserError
from branchwork.ledger.events import Opened
from branchwork.ledger.log import Ledger
from branchwork.report.wording import narrate
from branchwork.study.advice.async_agent import respond
from branchwork.study.advice.suggestions import suggest
from support.simulation import DEFAULTS, Simulation

SPACE = {"x": {"low": 0, "high": 1}}
AGENT = "support.learner:BestOfEarlier"
SEARCH = {"traces": None, "inherit": False}


def earlier(store, name="old", xs=(0.25, 0.75, 0.5), space=SPACE):
    """A study in which a higher `x` is better."""
    study = api.study(name, space, store=store.url)
    for x in xs:
        study.add(dict.fromkeys(space, x), x)
    return study


def learning(store, learn_from="old", agent=AGENT, **keys):
    return Simulation(store, learn_from=learn_from, agent=agent, search=SEARCH, **keys)


def proposed(run, count):
    points = []
    for _ in range(count):
        points.append((proposal := run.propose()).params["x"])
        run.finish(proposal.id, [-abs(points[-1] - 0.7)])
    return points


def test_the_key_takes_one_name_or_a_list_and_names_each_once():
    read = [Campaign.model_validate(DEFAULTS | {"learn_from": given}) for given in ("a", ["b", "a", "b"])]
    assert [each.learn_from for each in read] == [("a",), ("b", "a")]
    forms = Campaign.model_json_schema()["properties"]["learn_from"]["anyOf"]
    assert [form["type"] for form in forms] == ["string", "array"]


def test_the_agent_gets_the_results_and_a_resume_needs_only_their_copy(store):
    old = earlier(store)
    with learning(store) as run:
        assert proposed(run, 1) == [0.75]
    old.add({"x": 1}, 1)
    with learning(store) as run:
        assert proposed(run, 1) == [0.5]
    api.delete("old", store=store.url)
    with learning(store) as run:
        assert proposed(run, 1) == [0.25]
        assert run.history.opened.earlier == ()
    assert api.status("trial", store=store.url).learned_from == ("old",)


def test_the_default_agent_proposes_the_same_after_a_resume(folder_store):
    earlier(folder_store, xs=[n / 10 for n in range(10)])
    with learning(folder_store, agent="auto", name="unbroken") as run:
        unbroken = proposed(run, 9)
    with learning(folder_store, agent="auto") as run:
        before = proposed(run, 3)
    api.delete("old", store=folder_store.url)
    with learning(folder_store, agent="auto") as run:
        assert before + proposed(run, 6) == unbroken


def test_names_may_be_added_and_removed_on_a_resume(folder_store):
    old = earlier(folder_store)
    earlier(folder_store, "other", [0.9, 1])
    counts = []
    for names in ([], ["old"], ["other", "old"], [], ["old"]):
        with learning(folder_store, names) as run:
            proposed(run, 1)
            counts.append({name: each.experiments for name, each in run.history.earlier.items()})
        old.add({"x": 0}, 0)
    assert counts == [{}, {"old": 4}, {"other": 2, "old": 4}, {}, {"old": 7}]


def test_a_campaign_that_starts_over_keeps_its_copy(folder_store):
    earlier(folder_store)
    with learning(folder_store) as run:
        run.finish(run.propose().id, "boom")
    api.delete("old", store=folder_store.url)
    with learning(folder_store, seed=1) as run:
        assert (run.history.opened.fresh, proposed(run, 1)) == (True, [0.75])


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"learn_from": "odl"}, "there is no campaign 'odl' in .*; did you mean 'old'"),
        ({"learn_from": "trial"}, "trial cannot learn from itself"),
        ({"learn_from": "empty"}, "empty has no experiment with a score yet"),
        ({"learn_from": ["old", "other"]}, "other has no parameter in common with trial: it has y, and"),
        ({"space": {"x": {"choices": ["a", "b"]}}}, "old has no value of a parameter in common"),
        ({"agent": "sobol"}, "the agent sobol cannot learn from earlier campaigns"),
    ],
)
def test_what_cannot_be_learned_from_is_refused_before_anything_is_written(folder_store, keys, cause):
    earlier(folder_store)
    earlier(folder_store, "empty", [])
    earlier(folder_store, "other", space={"y": SPACE["x"]})
    before, keys = folder_store.keys("campaigns"), {"learn_from": "old", "space": SPACE} | keys
    with pytest.raises(UserError, match=f"learn_from: {cause}"), learning(folder_store, **keys):
        pass
    with pytest.raises(UserError, match=f"learn_from: {cause}"):
        api.study("trial", store=folder_store.url, **keys)
    assert folder_store.keys("campaigns") == before


def test_the_first_line_and_the_report_say_what_is_learned_from(folder_store, tmp_path):
    earlier(folder_store)
    earlier(folder_store, "one", [1])
    earlier(folder_store, "wide", space=SPACE | {"y": SPACE["x"], "z": SPACE["x"]})
    with learning(folder_store, ["old", "wide", "one"], space=SPACE | {"y": SPACE["x"]}) as run:
        assert narrate(run.history, run.history.opened).endswith(
            "\nlearning from old (3 experiments) and one (1 experiment), sharing x; "
            "wide (3 experiments), sharing x, y"
        )
    page = api.report("trial", store=folder_store.url, out=tmp_path / "report.html").read_text()
    assert "<dt>learned from</dt><dd>old, wide, one</dd>" in page


def test_all_clients_of_a_study_use_the_copy_of_the_one_that_wrote_first(folder_store, monkeypatch):
    old, create = earlier(folder_store), type(folder_store).create

    def after_another_client(store, key, value):
        if key.startswith("campaigns/new/ledger"):
            monkeypatch.undo()
            old.add({"x": 1}, 1)
            api.study("new", SPACE, store=store.url, learn_from="old", agent=AGENT)
        return create(store, key, value)

    monkeypatch.setattr(type(folder_store), "create", after_another_client)
    slower = api.study("new", SPACE, store=folder_store.url, learn_from="old", agent=AGENT)
    assert isinstance((last := Ledger.of(folder_store, "new").history.last).event, Opened)
    assert (last.number, slower.ask().params) == (1, {"x": 1})


def test_a_suggestion_runs_ahead_of_what_is_learned(folder_store):
    earlier(folder_store)
    with learning(folder_store) as run:
        suggest(folder_store, run.history, {"x": 0.1}, "person")
        assert proposed(run, 1) == [0.1]


def test_an_async_agent_learns_too(folder_store):
    earlier(folder_store, xs=[0.125, 0.25])
    with learning(folder_store, agent="random", async_agent=AGENT) as run:
        proposed(run, 1)
        assert respond(folder_store, run.history).params["x"] in (0.125, 0.25)


def objective(trial):
    return trial.suggest_float("x", 0, 1)


@pytest.mark.slow
def test_an_optuna_objective_learns_once_its_space_is_known(folder_store, caplog):
    earlier(folder_store, xs=[0.125, 0.25])
    lines, keys = [], {"store": folder_store.url, "direction": "maximize", "confirm": 0, "n_jobs": 1}
    api.optimize(objective, n_trials=2, name="a", learn_from="old", progress=lines.append, **keys)
    assert "learning from old (2 experiments), with the parameters x" in "\n".join(lines)

    earlier(folder_store, "other", space={"y": SPACE["x"]})
    study = optuna.create_study(study_name="b", direction="maximize")
    study.optimize(objective, n_trials=1)
    api.from_optuna(study, store=folder_store.url)
    with pytest.raises(UserError, match="there is no campaign 'odl'"):
        api.optimize(objective, n_trials=1, name="b", learn_from="odl", **keys)
    assert api.status("b", store=folder_store.url).state == "open"
    status = api.optimize(objective, n_trials=1, name="b", learn_from=["a", "other"], **keys)
    assert status.learned_from == ("a", "other")
    assert caplog.messages[-1] == "learn_from: other has no parameter in common with this campaign"
