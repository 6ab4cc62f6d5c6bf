from types import SimpleNamespace

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from scipy import stats

from branchwork.errors import UserError
from branchwork.metabbo import ActionValues, Decision, Exact, OptimizerEnv, from_function, optimizer
from branchwork.metabbo.checkpoint import Checkpoint, Provenance
from branchwork.metabbo.contenders import Contender
from branchwork.metabbo.items import grid
from branchwork.metabbo.learned.distributions import Categorical, Gaussian, HerdGaussian, StudentT
from branchwork.metabbo.learned.gleet.attention import attend, reference
from branchwork.metabbo.registry import LEARNED, LEARNERS, learner_class
from branchwork.metabbo.training.config import Training, training_for
from branchwork.metabbo.training.ppo import advantages
from branchwork.metabbo.training.scoring import run_items
from branchwork.metabbo.training.trainer import train


def untrained(kind):
    return Checkpoint(Provenance(optimizer=kind, origin=0))


def randn(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


@pytest.mark.parametrize("kind", LEARNED)
def test_a_resumed_training_ends_on_the_weights_of_an_unbroken_one(kind, tmp_path):
    config = training_for(kind, episodes=3, problems=2, repeats=2, hold=1)
    arguments = (untrained(kind), grid([1, 15, 21], [1], 3), 400, config)

    def die_after_one(curve):
        raise KeyboardInterrupt

    unbroken = train(*arguments, seed=0, resume=tmp_path / "unbroken")
    with pytest.raises(KeyboardInterrupt):
        train(*arguments, seed=0, resume=tmp_path / "broken", on_episode=die_after_one)
    reported = []
    resumed = train(
        *arguments, seed=0, resume=tmp_path / "broken", on_episode=lambda c: reported.append(len(c))
    )

    assert reported == [1, 2, 3]
    np.testing.assert_equal(resumed.weights, unbroken.weights)
    assert resumed.provenance.functions == (1, 15, 21)


def test_training_makes_lde_better_on_other_instances(tmp_path):
    config = training_for("lde", episodes=10, hold=5, lr=0.01)
    trained = train(
        untrained("lde"), grid([1], range(11, 27), 5), 1500, config, seed=0, resume=tmp_path / "r"
    )
    before, after = (
        run_items(Contender("lde", checkpoint).build(), grid([1], range(1, 6), 5), 8, 1500, seed=0)
        for checkpoint in (untrained("lde"), trained)
    )

    assert after.targets_reached.mean() > before.targets_reached.mean() + 0.03


class Near:
    """Samples near a place on a line, which the action chooses."""

    def spaces(self, dim):
        return Box(0, 1, (1,)), Box(-9, 9, (1,))

    def period(self, dim):
        return 1

    def start(self, arena):
        return SimpleNamespace(arena=arena, aim=arena.full(0, arena.runs, 1))

    def observe(self, state):
        return torch.ones(state.arena.runs, 1)

    def steer(self, state, actions):
        state.aim = actions if actions.is_floating_point() else actions.sum(1, keepdim=True) - 2.0

    def ask(self, state):
        return state.aim.sigmoid()[..., None] * 0.9 + 0.1 * state.arena.uniform(state.arena.runs, 10, 1)

    def tell(self, state, points, values):
        pass


class Aim(torch.nn.Module):
    def __init__(self, wrap, *shape):
        super().__init__()
        self.wrap, self.outputs = wrap, torch.nn.Parameter(torch.zeros(shape))

    def forward(self, observations, memory):
        outputs = self.outputs.expand(len(observations), *self.outputs.shape).clone()
        return Decision(self.wrap(outputs), observations[:, 0] * 0, memory)


def aiming(learner):
    gaussian = lambda mean: Gaussian(mean, torch.ones_like(mean))  # noqa: E731
    return Aim(ActionValues, 2, 3) if learner == "dqn" else Aim(gaussian if learner == "ppo" else Exact, 1)


@pytest.mark.parametrize("learner", LEARNERS)
def test_every_learner_moves_a_policy_towards_the_lower_end_of_a_slope(learner):
    policy, slope = aiming(learner), from_function(lambda x: x[:, 0], [(0, 1)], optimum=0, batched=True)
    learning = learner_class(learner)(policy, Training(repeats=16, lr=0.1, gamma=0.1))
    for seed in range(8):
        learning.episode(OptimizerEnv(Near(), [slope] * 16, 20), seed)

    if learner == "dqn":  # two agents, one reward: both must learn their lowest choice
        assert policy.outputs.argmax(1).tolist() == [0, 0]
    else:
        assert policy.outputs.item() < -0.5


@pytest.mark.parametrize(("learner", "policy"), [("ppo", "es"), ("dqn", "ppo"), ("backprop", "dqn")])
def test_a_learner_refuses_a_policy_that_it_cannot_train(learner, policy):
    env = OptimizerEnv(Near(), [from_function(sum, [(0, 1)], optimum=0)], 20)

    with pytest.raises(UserError, match=f"the learner {learner} needs"):
        learner_class(learner)(aiming(policy), Training()).episode(env, 0)


def test_gleets_compiled_network_agrees_with_torchs():
    policy, observations = optimizer("gleet").policy, randn(3, 100, 27)
    expected = policy(observations, None)
    with torch.no_grad():
        compiled = policy(observations, None)

    torch.testing.assert_close(vars(compiled.actions), vars(expected.actions), rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(compiled.value, expected.value, rtol=1e-4, atol=1e-4)


def test_advantages_discount_later_surprises():
    rewards, values = torch.tensor([[1.0], [2.0]]), torch.tensor([[0.5], [1.0]])

    estimates = advantages(rewards, values, torch.tensor([4.0]), gamma=0.5, decay=0.5)

    assert estimates.flatten().tolist() == [1 + 0.25 * 3, 3]


def test_distributions_agree_with_torchs_own():
    mean, actions, sigma = randn(4, 6), randn(4, 6, seed=1), randn(4, 6, seed=2).exp()
    own, shared = sigma[:, :1], sigma[:, 1:2]
    herd = torch.distributions.LowRankMultivariateNormal(
        mean, shared.expand(4, 6)[..., None], own.expand(4, 6) ** 2
    )
    cases = [
        (
            Gaussian(mean, sigma),
            torch.distributions.MultivariateNormal(mean, sigma.square().diag_embed()),
            actions,
            actions,
        ),
        (HerdGaussian(mean[..., None], own[..., None], shared[..., None]), herd, actions[..., None], actions),
        (Categorical(mean), torch.distributions.Categorical(logits=mean), torch.arange(4), torch.arange(4)),
    ]
    for ours, theirs, our_actions, their_actions in cases:
        torch.testing.assert_close(
            ours.log_prob(our_actions), theirs.log_prob(their_actions), rtol=1e-4, atol=1e-4
        )
        torch.testing.assert_close(ours.entropy(), theirs.entropy())


def test_student_t_agrees_with_scipy_up_to_a_constant():
    mean, sigma = randn(1, 5), randn(1, 5, seed=1).exp()
    ours = StudentT(mean.expand(4000, 5), sigma.expand(4000, 5))
    actions = ours.sample(torch.Generator().manual_seed(0))
    theirs = stats.multivariate_t(mean[0], sigma[0].square().diag(), df=ours.freedom)

    assert (ours.log_prob(actions).numpy() - theirs.logpdf(actions)).std() < 1e-4
    assert stats.kstest(((actions - mean) / sigma)[:, 0], "t", (ours.freedom,)).pvalue > 0.01


@pytest.mark.parametrize(("particles", "size"), [(100, 1), (100, 6), (1, 1), (104, 0.01), (105, 1)])
def test_the_attention_kernel_agrees_with_torch_forwards_and_backwards(particles, size):
    qkv = [(size * randn(3, particles, 16, seed=seed)).requires_grad_() for seed in range(3)]
    ours, theirs = attend(*qkv), reference(*qkv)
    gradients = [torch.autograd.grad(out, qkv, randn(3, particles, 16, seed=3)) for out in (ours, theirs)]

    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-4 * size)
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-4 * max(1, size**2))
