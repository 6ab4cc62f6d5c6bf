import math

import numpy as np
import pytest

from branchwork.config.loading import load_campaign
from branchwork.errors import UserError
from branchwork.metabbo import bbob, from_function, optimizer, run
from branchwork.metabbo.checkpoint import SHIPPED, Checkpoint
from branchwork.metabbo.items import FEW_FUNCTIONS
from branchwork.metabbo.learned.pilot.actions import ACTIONS, CONTINUE, NAMES, RESUME_BEST
from branchwork.metabbo.learned.pilot.episodes import PilotEpisode, PilotTask, share_of_targets
from branchwork.metabbo.learned.pilot.features import FEATURES, features
from branchwork.metabbo.learned.pilot.generated import TRAITS, Generated
from branchwork.metabbo.learned.pilot.policy import PilotPolicy
from branchwork.metabbo.learned.pilot.schedules import Schedule
from branchwork.metabbo.learned.pilot.search import PilotSearch
from branchwork.metabbo.learned.pilot.settings import PilotSettings
from branchwork.metabbo.learned.pilot.training import train
from branchwork.metabbo.pilot_workload import PilotTraining
from branchwork.metabbo.problems.instances import orthonormal

TURN = orthonormal(np.random.default_rng(0).normal(size=(6, 6)))


def ellipsoid(points):
    return np.square((points - 0.3) @ TURN) @ np.logspace(2, 8, 6)


def search(choose, f, dim, budget):
    searching = PilotSearch(choose, dim, budget, seed=0)
    while searching.portfolio.evaluations < budget:
        searching.tell(f(searching.points))
    return searching.portfolio


def in_turn(*actions):
    """Takes the given actions, and then continues while it can."""
    waiting = [NAMES.index(action) if isinstance(action, str) else action for action in actions]
    return lambda p, rng: waiting.pop(0) if waiting else CONTINUE if p.allowed()[CONTINUE] else 0


@pytest.mark.parametrize(("name", "budget"), [("bfgs", 350), ("surrogate", 500), ("cma3", 3500)])
def test_each_part_solves_a_rotated_ellipsoid_within_its_usual_cost(name, budget):
    assert search(in_turn(name), ellipsoid, 6, budget).best < 1e-8


def test_the_separable_search_solves_a_separable_rastrigin_and_sees_that_a_rotated_one_is_not():
    separable, rotated = (
        PilotEpisode(PilotTask(function=f, instance=6, dim=5, budget=600)).error for f in (3, 15)
    )
    first, second = (
        search(in_turn("separable"), separable, 5, 700),
        search(in_turn("separable"), rotated, 5, 99),
    )

    assert first.best < 1e-6
    assert first.active.part.fit > 0.9 > 0.3 > second.active.part.fit


def test_cmaes_takes_over_the_hessian_of_bfgs():
    portfolio = search(in_turn("bfgs"), ellipsoid, 6, 150)
    shape = portfolio.act(NAMES.index("cma-handover")).part.shape
    hessian = TURN @ np.diag(np.logspace(2, 8, 6)) @ TURN.T

    assert np.linalg.cond(shape.T @ hessian @ shape) < np.linalg.cond(hessian) / 1000


def test_a_paused_run_goes_on_where_it_stopped():
    def descent(*actions):
        searching, tried = PilotSearch(in_turn(*actions), 6, 1000, seed=0), []
        while len(tried) < 150:
            if (active := searching.portfolio.active) and NAMES[active.launch] == "bfgs":
                tried += searching.points.tolist()
            searching.tell(ellipsoid(searching.points))
        return tried

    assert descent("bfgs", CONTINUE, "cma-local", RESUME_BEST) == descent("bfgs")


def test_features_ignore_the_shift_and_scale_of_values():
    def seen(f):
        rows, choose = [], in_turn("cma3", CONTINUE, "sweep", "cma6")
        search(lambda p, rng: rows.append(features(p)) or choose(p, rng), f, 6, 400)
        return np.array(rows)

    plain = seen(ellipsoid)

    assert plain.shape[1] == FEATURES
    np.testing.assert_allclose(seen(lambda x: 64 * ellipsoid(x) - 1000), plain, atol=1e-6)


@pytest.mark.parametrize("dim", [1, 3])
@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.where(x[:, 0] > 0.45, math.nan, x.sum(1)),
        lambda x: (x[:, 0] > 0.6) * 1.0,
        lambda x: 10 ** (590 * x[:, 0] - 300),
        lambda x: -1e308 * x[:, 0],
        lambda x: 1e-320 * x.sum(1),
        lambda x: np.sin(1e9 * x.sum(1)),
    ],
)
def test_any_order_of_actions_keeps_to_the_cube_on_wild_functions(f, dim):
    def anything(portfolio, rng):
        assert np.isfinite(features(portfolio)).all()
        chances = np.array(portfolio.allowed()) * np.where(np.arange(ACTIONS) == CONTINUE, 12, 1)
        return int(rng.choice(ACTIONS, p=chances / chances.sum()))

    def checked(points):
        assert ((points >= 0) & (points <= 1)).all()
        return f(points)

    assert math.isfinite(search(anything, checked, dim, 1500).best)


def test_runs_of_one_batch_keep_their_own_problems():
    problems = [
        from_function(lambda x, c=c: (x - c).square().sum(1), [(-5, 5)] * 3, batched=True) for c in (1, -2)
    ]

    assert (run(optimizer("pilot"), [*problems, bbob(2, 6, 3)], 400).errors < 1e-6).all()


@pytest.mark.slow
def test_a_generated_problem_has_its_minimum_of_zero_within_the_bounds():
    points = np.random.default_rng(0).random((50, 4))
    for number in range(200):
        problem = Generated(number, 4)

        assert problem((problem.optimum[None] + 5) / 10)[0] == pytest.approx(0, abs=1e-6)
        assert problem.error(points).min() >= 0
        assert len(problem.traits) == TRAITS


def test_no_split_holds_a_test_function_or_a_problem_of_another():
    splits = PilotTraining(problems=100, held_out=80).make_splits(0)
    items = [item for split in splits.values() for item in split]

    assert {item.get("function") for item in items} == {None, *FEW_FUNCTIONS}
    assert len({item["instance"] for item in items}) == len(items) == 260


def test_the_shipped_weights_come_from_the_campaign_beside_them():
    campaign = load_campaign(SHIPPED / "pilot" / "campaign.yaml")
    provenance = Checkpoint.load(SHIPPED / "pilot").provenance

    assert not any(
        "function" in item for item in PilotTraining(**campaign.workload.options).make_splits(0)["train"]
    )
    assert (campaign.workload.kind, provenance.version, provenance.functions) == ("pilot", 2, ())


@pytest.mark.parametrize("options", [{"training": {"round": 3}}, {"evaluations": [9, 3]}, {"dims": [1]}])
def test_wrong_options_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        PilotTraining(**options)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["imitation", "ppo"])
def test_interrupted_training_ends_on_the_weights_of_an_unbroken_one(tmp_path, method):
    start = Checkpoint.load(SHIPPED / "pilot")
    start = start.untrained() if method == "imitation" else start
    tasks = [PilotTask(instance=number, dim=3, budget=150) for number in range(12)]

    def trained(name, on_round=lambda curve: None):
        settings = PilotSettings(imitation=3, rounds=3, epochs=1, minibatch=32, episodes=4)
        return train(start, tasks, settings, seed=0, resume=tmp_path / name, on_round=on_round).weights

    with pytest.raises(ZeroDivisionError):
        trained("broken", lambda curve: 1 / (len(curve) - 2))
    resumed, unbroken = trained("broken"), trained("unbroken")

    assert not np.array_equal(resumed["actor.2.weight"], PilotPolicy.load(start).weights["actor.2.weight"])
    assert all(np.array_equal(resumed[name], unbroken[name]) for name in unbroken)


@pytest.mark.slow
def test_the_shipped_policy_beats_the_untrained_one_and_bfgs_alone():
    shipped = Checkpoint.load(SHIPPED / "pilot")
    tasks = [PilotTask(instance=10**6 + number, dim=4, budget=1000) for number in range(50)]
    trained, *others = (
        np.mean([share_of_targets(PilotEpisode(task).play(choose, 0)) for task in tasks])
        for choose in (PilotPolicy.load(shipped), PilotPolicy.load(shipped.untrained()), Schedule("| bfgs"))
    )

    assert trained > max(others) + 0.03


def test_weights_of_another_shape_or_version_are_refused():
    shipped = Checkpoint.load(SHIPPED / "pilot")
    with pytest.raises(UserError, match="do not fit"):
        PilotPolicy.load(Checkpoint(shipped.provenance, {}))
    with pytest.raises(UserError, match="version 3"):
        PilotPolicy.load(Checkpoint(shipped.provenance.replace(version=3), shipped.weights))
