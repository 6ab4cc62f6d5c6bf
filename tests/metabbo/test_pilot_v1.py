import pytest
import torch

from branchwork.metabbo import OptimizerEnv, bbob, minimize
from branchwork.metabbo.checkpoint import SHIPPED, Checkpoint
from branchwork.metabbo.contenders import Contender
from branchwork.metabbo.items import grid
from branchwork.metabbo.learned.pilot.v1.features import FEATURES, FINISHED
from branchwork.metabbo.learned.pilot.v1.optimizer import CONTINUE, PilotPolicyV1
from branchwork.metabbo.learned.pilot.v1.parts import LAUNCHES, LaunchV1
from branchwork.metabbo.training.scoring import run_items

SWEEP, BFGS, CMAES = (
    LAUNCHES.index(launch)
    for launch in (
        LaunchV1("sweep", "best"),
        LaunchV1("bfgs", "random", 0.2),
        LaunchV1("cmaes", "centre", 0.2, 2),
    )
)


def play(problems, budget, *first_actions):
    """After the given actions, every run continues. Returns the last observations and errors."""
    env, actions, done = OptimizerEnv("pilot", problems, budget), iter(first_actions), False
    env.reset(seed=0)
    while not done:
        observations, _, terminated, _, info = env.step(
            torch.tensor(next(actions, [CONTINUE] * len(problems)))
        )
        done = terminated.all()
    return observations, info["error"]


def test_one_sweep_solves_a_separable_rastrigin_and_not_a_rotated_one():
    observations, errors = play([bbob(3, 6, 5), bbob(15, 6, 5)], 8 + 5 * 128, [SWEEP] * 2)

    assert errors[0] <= 1e-6
    assert errors[1] > 1
    assert observations[:, FINISHED].all()


@pytest.mark.parametrize("dim", [2, 10, 20])
def test_bfgs_solves_the_sphere_and_the_slope_in_a_few_gradients(dim):
    _, errors = play([bbob(1, 6, dim), bbob(5, 6, dim)], 50 * (dim + 4), [BFGS] * 2)

    assert (errors <= 1e-8).all()


def test_runs_that_change_parts_at_different_times_keep_their_own_problems():
    problems = [bbob(3, 6, 4), bbob(2, 7, 4), bbob(1, 8, 4), bbob(2, 9, 4)]
    launches = [
        [CMAES, BFGS, SWEEP, CMAES],
        [SWEEP, CMAES, CONTINUE, CONTINUE],
        [CONTINUE, CONTINUE, BFGS, CONTINUE],
    ]

    assert (play(problems, 2500, *launches)[1] <= 1e-6).all()


def test_a_finished_stage_is_never_continued():
    observations = torch.zeros(2, FEATURES)
    observations[1, FINISHED] = 1

    chances = (
        PilotPolicyV1()(observations, torch.zeros(2, 0)).actions.log_prob(torch.tensor([CONTINUE] * 2)).exp()
    )

    assert chances[0] > 0.9
    assert chances[1] == 0


@pytest.mark.slow
def test_the_weights_shipped_for_version_1_beat_its_untrained_ones():
    shipped = Checkpoint.load(SHIPPED / "pilot-v1")
    trained, untrained = (
        run_items(Contender("pilot", one).build(), grid([3], range(6, 9), 10), 8, 20_000, 0)
        for one in (shipped, shipped.untrained())
    )

    assert trained.targets_reached.mean() > untrained.targets_reached.mean() + 0.05


def test_minimize_takes_weights_trained_for_version_1():
    assert minimize(sum, [(1, 2)] * 2, 400, optimizer=f"pilot={SHIPPED / 'pilot-v1'}").value == 2
