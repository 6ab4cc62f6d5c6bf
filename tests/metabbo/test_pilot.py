import pytest
import torch

from branchwork.metabbo import OptimizerEnv, bbob
from branchwork.metabbo.learned.pilot.flight import FLY_ON, PilotPolicy
from branchwork.metabbo.learned.pilot.logbook import FEATURES, FINISHED
from branchwork.metabbo.learned.pilot.parts import LAUNCHES, Launch

SWEEP, BFGS, CMAES = (
    LAUNCHES.index(launch)
    for launch in (Launch("sweep", "best"), Launch("bfgs", "random", 0.2), Launch("cmaes", "centre", 0.2, 2))
)


def fly(problems, budget, *first_actions):
    """After the given actions, every run flies on. Returns the last observations and errors."""
    env, actions, done = OptimizerEnv("pilot", problems, budget), iter(first_actions), False
    env.reset(seed=0)
    while not done:
        observations, _, terminated, _, info = env.step(torch.tensor(next(actions, [FLY_ON] * len(problems))))
        done = terminated.all()
    return observations, info["error"]


def test_one_sweep_solves_a_separable_rastrigin_and_not_a_rotated_one():
    observations, errors = fly([bbob(3, 6, 5), bbob(15, 6, 5)], 8 + 5 * 128, [SWEEP] * 2)

    assert errors[0] <= 1e-6
    assert errors[1] > 1
    assert observations[:, FINISHED].all()


@pytest.mark.parametrize("dim", [2, 10, 20])
def test_bfgs_solves_the_sphere_and_the_slope_in_a_few_gradients(dim):
    _, errors = fly([bbob(1, 6, dim), bbob(5, 6, dim)], 50 * (dim + 4), [BFGS] * 2)

    assert (errors <= 1e-8).all()


def test_runs_that_change_parts_at_different_times_keep_their_own_problems():
    problems = [bbob(3, 6, 4), bbob(2, 7, 4), bbob(1, 8, 4), bbob(2, 9, 4)]
    launches = [[CMAES, BFGS, SWEEP, CMAES], [SWEEP, CMAES, FLY_ON, FLY_ON], [FLY_ON, FLY_ON, BFGS, FLY_ON]]

    assert (fly(problems, 2500, *launches)[1] <= 1e-6).all()


def test_a_finished_flight_is_never_flown_on():
    observations = torch.zeros(2, FEATURES)
    observations[1, FINISHED] = 1

    chances = (
        PilotPolicy()(observations, torch.zeros(2, 0)).actions.log_prob(torch.tensor([FLY_ON] * 2)).exp()
    )

    assert chances[0] > 0.9
    assert chances[1] == 0
