import numpy as np
import pytest
import torch
from scipy import stats

from branchwork.metabbo.checkpoint import Checkpoint, Provenance
from branchwork.metabbo.contenders import Contender
from branchwork.metabbo.items import grid
from branchwork.metabbo.learned.distributions import Categorical, Gaussian, HerdGaussian, StudentT
from branchwork.metabbo.learned.gleet.attention import attend, reference
from branchwork.metabbo.registry import LEARNED
from branchwork.metabbo.training.config import training_for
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
