import re
import subprocess
import sys

import pytest

from branchwork.agents import load_runs
from branchwork.agents.streams.storage import latest_reports
from branchwork.errors import UserError
from branchwork.store import open_store
from branchwork.store.results import StageResult
from branchwork.study.advice.advisor import Advisor
from support.advising import SPACE, Trial, campaign


@pytest.mark.parametrize("agent", ["random", "sobol", "gp", "tpe", {"kind": "sequential"}, "own"], ids=str)
def test_a_resumed_campaign_proposes_what_an_unbroken_one_does(agent, tmp_path, own_agent):
    if agent == "own":
        agent = own_agent()
    elif isinstance(agent, dict):
        agent = agent | {"grid": {"lr": [i / 10 for i in range(1, 9)]}}
    unbroken = Trial(open_store(tmp_path / "a"), agent=agent).run(12)
    broken = Trial(open_store(tmp_path / "b"), agent=agent)
    for _ in range(3):
        broken.run(4).store.delete(broken.ledger.keys.agents)
        broken.resume()
    assert broken.points == unbroken.points
    assert len({str(x) for x in broken.points}) == 13


def test_asking_again_for_a_slot_gives_the_same_advice(folder_store):
    trial = Trial(folder_store).run(3)
    assert (
        trial.advisor.question(trial.history, trial.slot())()
        == trial.advisor.question(trial.history, trial.slot())()
    )


@pytest.mark.parametrize("inherit", [True, False])
def test_the_agent_hears_of_the_parent_only_if_children_inherit(folder_store, inherit):
    trial = Trial(folder_store, search={"traces": 1, "inherit": inherit}).run(2, parallel=1)
    _, context = load_runs(folder_store, "trial")[0].behind(1)
    root = trial.history.experiments["e0001"].result
    assert (context.parent and dict(context.parent)) == (
        {"id": root.id, "score": root.score, "depth": 0} if inherit else None
    )


def test_an_agent_that_takes_no_context_still_keeps_the_traces_values(folder_store, own_agent):
    space = SPACE | {"lr": SPACE["lr"] | {"per": "trace"}}
    trial = Trial(folder_store, agent=own_agent(), space=space, search={"traces": 2}).run(6)
    asked = load_runs(folder_store, "trial")[0].table("ask")["x.lr"].to_pylist()
    assert asked == [x["lr"] for x in trial.points]
    assert len(set(asked)) == 2


def test_a_finished_list_gives_no_advice(folder_store):
    trial = Trial(folder_store, agent={"kind": "sequential", "grid": {"lr": [0.1]}}).run(5)
    assert len(trial.history.experiments) == 2


def test_a_campaign_that_starts_over_has_an_agent_that_knows_nothing(folder_store):
    trial = Trial(folder_store, lambda params, parent: None).run(3, parallel=1)
    stale = trial.advisor
    trial.open(campaign(), fresh=True)
    trial.advisor = stale
    trial.run(1).close()
    assert load_runs(folder_store, "trial")[-1].table("tell")["id"].to_pylist() == ["e0004"]


def test_observers_get_item_scores_and_carry_on_where_those_are_lost(folder_store):
    scores = iter([[1, 2], 5.0, None])
    Trial(folder_store, lambda *_: next(scores), observers=["cluster", "cluster"]).run(3).close()
    runs = {run.start.agent: run for run in load_runs(folder_store, "trial")}
    assert list(runs) == ["sobol", "cluster", "cluster-2"]
    assert runs["cluster-2"].table("tell")["scores"].to_pylist() == [[1, 2], None, None]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"agent": "sobel"}, "agent: unknown kind 'sobel'; did you mean 'sobol'"),
        ({"agent": "cluster"}, "agent: cluster only reports"),
        ({"observers": ["gp"]}, "observers: gp proposes"),
        ({"async_agent": "sobel"}, "async_agent: unknown kind"),
        ({"agent": {"kind": "gp", "warmups": 3}}, "agent.warmups: unknown key; did you mean 'warmup'"),
        ({"agent": {"kind": "gp", "warmup": 0}}, "agent.warmup: should be greater than 0"),
        ({"agent": {"kind": "gp", "seed": 3}}, "agent.seed: unknown key"),
        ({"agent": {"kind": "gp", "timeout": 5}}, "agent.timeout: '5' is not a duration"),
        ({"agent": "sequential"}, "agent: grid: lr: list the values"),
        ({"agent": "nowhere:Agent"}, "agent: cannot load nowhere:Agent"),
        ({"agent": "pathlib:Path"}, "agent: pathlib:Path has no method tell or ask or report"),
    ],
)
def test_a_bad_entry_is_refused_by_its_place(folder_store, keys, message):
    with pytest.raises(UserError, match=f"^{message}"):
        Advisor(campaign(**keys), folder_store, None)


def test_building_writes_nothing_and_neither_it_nor_a_sobol_point_loads_anything_heavy(tmp_path):
    script = f"""
import sys
from branchwork.study.advice.advisor import Advisor
from branchwork.config.campaign import Campaign
from branchwork.store import open_store
for kind in ("sobol", "gp", "tpe"):
    campaign = Campaign.model_validate_json({campaign(observers=["cluster"]).model_dump_json()!r})
    Advisor(campaign.replace(agent=kind), open_store("store"), None)
from branchwork.agents import Sobol
Sobol(campaign.space).ask(3)
print(sorted({{"torch", "scipy", "optuna", "sklearn", "pyarrow", "prefect"}} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True) == "[]\n"
    assert not list(tmp_path.iterdir())


def asks(answer):
    return f"def ask(self, n): return super().ask(n) if len(self.told) < 2 else {answer}"


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (asks("1 / 0"), r"ask: ZeroDivisionError: division by zero \(mine_\w+.py, line \d+\)"),
        (asks("sys.exit(3)"), "ask: SystemExit: 3"),
        (asks("threading.Event().wait()"), "ask: no answer within 3s"),
        (asks("None"), "ask: ask.1. must return 1 documents and 1 points, not None"),
        (asks("super().ask(2)"), "ask: ask.1. must return 1 documents"),
        (asks("([{}], [0.5])"), "ask: a point is a mapping"),
        (asks("([{}], [{'lr': float('nan'), 'activation': 'relu'}])"), "ask: .* lr: nan is outside"),
        (asks("([{}], [{'lr': 0.1}])"), "ask: .* activation: no value"),
        ("def tell(self, x, y): return {'all': self.told.append(y) or self.told}", "tell: .* field 'all'"),
    ],
)
def test_a_faulty_agent_is_named_and_what_is_in_flight_is_still_recorded(
    folder_store, own_agent, method, message
):
    kind = own_agent(method)
    trial = Trial(folder_store, agent={"kind": kind, "timeout": "3s" if "wait()" in method else "1m"})
    with pytest.raises(UserError, match=f"the agent {re.escape(kind)} failed in {message}"):
        trial.run(5)
    with pytest.raises(UserError, match=message):
        trial.close()
    assert (len(trial.history.experiments), trial.history.in_flight) == (3, {})
    [run] = load_runs(folder_store, "trial")
    assert (len(run.rows("ask")), run.stop) == (3, None)


def test_an_agent_that_hangs_as_it_is_built_is_named(folder_store, own_agent):
    kind = own_agent("def __init__(self, space, seed, goal): threading.Event().wait()")
    with pytest.raises(UserError, match=f"{kind} failed in starting: no answer within 0.2s"):
        Advisor(campaign(agent={"kind": kind, "timeout": "0.2s"}), folder_store, None)


def test_a_faulty_observer_costs_the_others_no_observation_and_no_report(folder_store, own_agent):
    kind = own_agent("def tell(self, x, y): raise KeyError('oops')")
    trial = Trial(folder_store, lambda *_: [1, 2], observers=[kind, "cluster"])
    trial.run(1).record()
    for next_step in (trial.propose, trial.close):
        with pytest.raises(UserError, match=f"{kind} failed in tell"):
            next_step()
    known = {run.start.agent: run.rows("report")[0]["known"] for run in load_runs(folder_store, "trial")}
    assert known == {"sobol": 2, "cluster": 2}


def test_an_agent_cannot_change_the_ledgers_params(folder_store, own_agent):
    trial = Trial(folder_store, agent=own_agent("def tell(self, x, y): return x.clear() or {}")).run(2)
    assert all(x.keys() == SPACE.keys() for x in trial.points)


@pytest.mark.parametrize("agent", ["random", "sobol", "gp", "tpe"])
def test_a_campaign_that_starts_over_tries_new_points(folder_store, agent):
    trial = Trial(folder_store, lambda *_: None, agent=agent).run(3, parallel=1)
    failed = trial.points
    trial.open(campaign(agent=agent), fresh=True)
    assert not [x for x in trial.run(3, parallel=1).points if x in failed]


def test_beliefs_can_be_read_while_the_campaign_runs(folder_store, own_agent):
    shy = own_agent("def report(self): return {'third': self.told[2]}")
    trial = Trial(folder_store, observers=[shy]).run(2, parallel=1)
    assert {name: row["known"] for name, row in latest_reports(folder_store, "trial").items()} == {"sobol": 2}
    reports = latest_reports(trial.run(1, parallel=1).store, "trial")
    assert (reports["sobol"]["y"], reports[shy]["known"]) == (trial.history.best.result.score, 3)


def test_the_agent_is_given_the_constraints_and_its_streams_keep_the_metrics(folder_store):
    def outcome(params, parent):
        return StageResult(scores=[params["lr"]], metrics={"ms": params["lr"]})

    trial = Trial(folder_store, outcome, constraints={"ms": {"max": 0.01}}).run(8).close()
    observations, _ = load_runs(folder_store, "trial")[0].behind(-1)
    assert [o.context.metrics for o in observations] == [{"ms": o.x["lr"]} for o in observations]
    feasible = [x["lr"] for x in trial.points[:8] if x["lr"] <= 0.01]
    assert latest_reports(folder_store, "trial")["sobol"]["y"] == max(feasible)
