import gymnasium
import pytest
import torch

from branchwork.errors import UserError
from branchwork.metabbo import OptimizerEnv, bbob, from_function
from branchwork.metabbo.registry import LEARNED

PROBLEMS = [bbob(1, 1, 3), bbob(21, 2, 3), bbob(15, 1, 3)]


def play(env, seed=0):
    """Every observation and reward of an episode under seeded random actions, and its first and last info."""
    env.action_space.seed(seed)
    observation, first = env.reset(seed=seed)
    observations, rewards, done = [observation], [], False
    while not done:
        observation, reward, terminated, truncated, last = env.step(env.action_space.sample())
        observations.append(observation)
        rewards.append(reward)
        done = bool((terminated | truncated).all())
    return torch.stack(observations), torch.stack(rewards), first, last


@pytest.mark.parametrize("name", LEARNED)
def test_it_speaks_gymnasiums_vector_api(name):
    env = OptimizerEnv(name, PROBLEMS, 537)
    observations, rewards, _, last = play(env)

    assert isinstance(env, gymnasium.vector.VectorEnv)
    assert all(env.observation_space.contains(observation.numpy()) for observation in observations)
    assert rewards.shape[1] == env.num_envs == 3
    assert last["evaluations"].tolist() == [537] * 3

    _, reward, terminated, _, info = env.step(env.action_space.sample())  # the next step resets

    assert not reward.any()
    assert not terminated.any()
    assert (info["evaluations"] <= 100).all()


def test_rewards_add_up_to_the_fall_of_the_error():
    _, rewards, first, last = play(OptimizerEnv("lde", PROBLEMS, 1000))
    torch.testing.assert_close(rewards.sum(0), (first["error"] / last["error"]).log10().float() / 10)

    _, rewards, first, last = play(OptimizerEnv("lde", PROBLEMS, 1000, reward="fall"))
    torch.testing.assert_close(rewards.sum(0), 100 * (1 - last["error"] / first["error"]).float())


def test_an_action_can_be_held():
    assert len(play(OptimizerEnv("lde", PROBLEMS, 1050, hold=5))[1]) == 4


def rugged(optimum, scale=1):
    return from_function(
        lambda x: scale * (x.square() + (5 * x).sin().square()).sum(1),
        [(-3, 4)] * 3,
        optimum=optimum,
        batched=True,
    )


@pytest.mark.parametrize("name", LEARNED)
def test_observations_depend_on_neither_the_optimum_nor_the_scale(name):
    plain, *others = (
        play(OptimizerEnv(name, [p] * 4, 500))[0] for p in (rugged(0), rugged(-9), rugged(0, 1024))
    )

    for other in others:
        torch.testing.assert_close(other, plain)


@pytest.mark.parametrize("mode", ["subproc", "ray"])
@pytest.mark.slow
def test_workers_give_the_same_episode_as_the_tensor_mode_for_a_closure(mode):
    centre = 0.25
    simulator = from_function(lambda x: float(abs(x - centre).sum()), [(-1, 1)] * 3, optimum=0)
    problems = [simulator, bbob(1, 1, 3), simulator]
    env = OptimizerEnv("lde", problems, 251, mode=mode, workers=2)
    try:
        spread = play(env)
    finally:
        env.close()

    torch.testing.assert_close(spread, play(OptimizerEnv("lde", problems, 251)), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("problems", "options", "cause"),
    [
        ([rugged(None)], {}, "optimum"),
        ([bbob(1, 1, 2), bbob(1, 1, 3)], {}, "one dimension"),
        (PROBLEMS, {"mode": "subprocess"}, "did you mean 'subproc'"),
        (PROBLEMS, {"budget": 50}, "nothing to steer"),
    ],
)
def test_what_cannot_be_trained_on_is_refused(problems, options, cause):
    with pytest.raises(UserError, match=cause):
        OptimizerEnv("lde", problems, **{"budget": 500} | options).reset()
