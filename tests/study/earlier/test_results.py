"""Which points and scores of an earlier campaign are learned from."""

import shutil
from pathlib import Path

import optuna
import pytest

from branchwork import api
from branchwork.errors import UserError
from branchwork.ledger.events import Changed, Opened, Proposed, Recorded, Stopped
from branchwork.ledger.log import Ledger
from branchwork.ledger.stored_campaign import StoredCampaign
from branchwork.store import open_store
from branchwork.store.layout import FORMAT, CampaignKeys
from branchwork.store.progress import save_curves
from branchwork.study.earlier.results import results_of
from support.advising import campaign
from support.simulation import MemoryStore, Simulation


class Written:
    """A ledger that is written entry by entry. Its one parameter is `x`."""

    def __init__(self, inherits=False, **keys):
        self.ledger = Ledger(MemoryStore(), "trial")
        self.history = self.ledger.history
        stored = StoredCampaign.of(campaign(**{"space": {"x": {"low": 0, "high": 1000}}} | keys))
        self.append(Opened(campaign=stored, inherits=inherits, code="v1"))

    def append(self, event):
        self.ledger.append(lambda _: event, driver=1, clock=0)

    def propose(self, x, id=None, **fields):
        id, code = id or f"e{self.history.numbered + 1:04}", self.history.versions.code
        self.append(Proposed(id=id, trace=0, params={"x": x}, seed=1, source="test", code=code, **fields))
        return id

    def add(self, x, score, result=None, **fields):
        status = "failed" if score is None else "accepted"
        self.append(
            Recorded(id=(id := self.propose(x, **fields)), status=status, score=score, **result or {})
        )
        return id

    def curve(self, id, values):
        curves = {"acc": dict(enumerate(values, 1))}
        save_curves(self.ledger.store, CampaignKeys("trial").stage(id, "train"), curves)

    def stop(self, x, values):
        self.curve(id := self.propose(x), values)
        self.append(Stopped(id=id, step=len(values), value=values[-1], bar=1))
        self.append(Recorded(id=id, status="stopped"))

    def learned(self, **options):
        results = results_of(self.ledger.store, self.history, **options)
        return [(point["x"], merit) for point, merit in zip(results.points, results.merits, strict=True)]


@pytest.mark.parametrize(("goal", "sign"), [("maximize", 1), ("minimize", -1)])
def test_scores_follow_their_own_goal_and_a_failure_stays_one(goal, sign):
    earlier = Written(goal=goal, constraints={"size": {"max": 1}})
    earlier.add(1, 0.5, {"metrics": {"size": 1}})
    earlier.add(2, None)
    earlier.add(3, 0.75, {"metrics": {"size": 9}})
    earlier.propose(4)
    assert earlier.learned() == [(1, sign * 0.5), (2, None), (3, sign * 0.75)]


def test_the_score_on_the_test_split_is_never_learned():
    with Simulation(store := MemoryStore(), budget={"experiments": 3}, search={"inherit": False}) as run:
        run.search(lambda proposal: [proposal.params["x"]]).conclude(scores=(77.0, 77.0))
    results = results_of(store, run.history)
    assert run.history.test.score.mean == 77
    assert list(results.merits) == [point["x"] for point in results.points]


@pytest.mark.parametrize(("inherits", "learned"), [(True, [(1, 1)]), (False, [(1, 1), (2, 5)])])
def test_a_child_counts_only_if_it_did_not_start_from_its_parent(inherits, learned):
    earlier = Written(inherits)
    earlier.add(2, 5, parents=[earlier.add(1, 1)])
    assert earlier.learned() == learned


def test_too_few_scores_and_a_spent_budget_say_nothing_of_the_params():
    earlier = Written()
    for x, count in enumerate((8, 8, 2)):
        earlier.add(x, 1, {"count": count})
    earlier.add(3, None, {"out_of_budget": True})
    assert earlier.learned() == [(0, 1), (1, 1)]


def test_scores_from_before_a_change_count_until_there_are_new_ones():
    earlier = Written()
    earlier.add(1, 1)
    earlier.add(2, None)
    earlier.append(Changed(code="v2", outdated=("v1",)))
    assert earlier.learned() == [(1, 1), (2, None)]
    earlier.add(3, 30)
    earlier.add(4, None)
    assert earlier.learned() == [(3, 30), (4, None)]


@pytest.mark.parametrize("shift", [0, 10])
def test_a_repeat_after_a_change_makes_the_older_scores_comparable(shift):
    earlier = Written()
    earlier.add(1, 1)
    best = earlier.add(2, 2)
    earlier.append(Changed(code="v2", outdated=("v1",)))
    earlier.add(2, 2 + shift, id=f"{best}-run2", rerun_of=best, repeat="search")
    assert earlier.learned() == [(1, 1 + shift), (2, 2 + shift)]


def test_a_stopped_experiment_gets_an_estimate_unless_it_was_taken_up_again():
    earlier = Written(workload={"kind": "script", "metric": "acc"}, search={"stop": "asha"})
    for x, first in enumerate((0.5, 0.6, 0.7, 0.55, 0.65)):
        earlier.curve(earlier.add(x, first + 0.2), [first, first + 0.1, first + 0.2])
    earlier.stop(10, [0.3])
    earlier.stop(11, [0.4])
    assert 0.3 < dict(earlier.learned())[10] < dict(earlier.learned())[11] < 0.7
    earlier.add(11, 0.95)
    assert [merit for x, merit in earlier.learned() if x == 11] == [0.95]


def test_a_large_campaign_gives_its_best_and_an_even_share_of_the_rest():
    earlier = Written()
    for x in range(62):
        earlier.add(x, x)
    assert [x for x, _ in earlier.learned(most=8)] == [4, 14, 24, 34, 44, 54, 60, 61]
    assert results_of(earlier.ledger.store, earlier.history, 8).experiments == 62


def test_failures_alone_are_nothing_to_learn_from():
    earlier = Written()
    earlier.add(1, None)
    with pytest.raises(UserError, match="trial has no experiment with a score yet"):
        earlier.learned()


def test_a_secret_among_the_choices_is_not_copied(folder_store):
    keys = ["k3Jx9Qm2Lp8Zr5Tv", "w7Hn4Bc6Yd1Fs0Ga"]
    space = {"api_key": {"choices": keys}, "x": {"low": 0, "high": 1, "when": {"api_key": keys[0]}}}
    api.study("old", space, store=folder_store.url).add({"api_key": keys[0], "x": 0.5}, 1)
    results = results_of(folder_store, Ledger.of(folder_store, "old").history)
    assert not any(key in results.model_dump_json() for key in keys)
    assert results.points[0] == {"api_key": results.space["x"].when["api_key"][0], "x": 0.5}


@pytest.mark.parametrize("format", range(1, FORMAT + 1))
def test_a_campaign_of_any_format_gives_its_roots(format, tmp_path):
    kept = Path(__file__).parents[2] / f"stores/format-{format}/store"
    store = open_store(shutil.copytree(kept, tmp_path / "store"))
    history = Ledger.of(store, "kept").history
    roots = [each for each in history.experiments.values() if not each.proposal.parents]
    results = results_of(store, history)
    assert list(zip(results.points, results.merits, strict=True)) == [(e.params, e.merit) for e in roots]


def test_an_imported_optuna_study_gives_what_its_trials_asked_for(folder_store):
    study = optuna.create_study(study_name="old", sampler=optuna.samplers.RandomSampler(0))
    study.optimize(lambda trial: trial.suggest_float("x", 0, 1), n_trials=3)
    api.from_optuna(study, store=folder_store.url)
    results = results_of(folder_store, Ledger.of(folder_store, "old").history)
    assert list(results.points) == [trial.params for trial in study.trials]
    assert (list(results.space), list(results.merits)) == (["x"], [-trial.value for trial in study.trials])
