import pytest

from branchwork.grpo.models import new_policy
from branchwork.grpo.trainer import Trainer
from branchwork.grpo.workers import open_sampler, worker_share
from support.puzzle_models import RECIPE, TASKS


@pytest.mark.parametrize(
    ("count", "cpus", "gpus", "share"),
    [(2, 2, 0, (1, 0)), (2, 1, 1, (0.5, 0.5)), (4, 16, 4, (4, 1)), (3, 8, 2, (2, 0.5)), (2, 8, 4, (4, 1))],
)
def test_workers_fit_in_the_steps_reservation(count, cpus, gpus, share):
    assert worker_share(count, cpus=cpus, gpus=gpus) == dict(zip(("cpus", "gpus"), share, strict=True))


@pytest.mark.slow
@pytest.mark.usefixtures("ray_cluster")
def test_two_workers_with_fresh_weights_train_a_lora_just_as_one_process_does(warm_checkpoint):
    recipe = RECIPE.replace(model=str(warm_checkpoint), lora_rank=4, workers=2)
    alone, helped = (Trainer(new_policy(recipe, (), seed=0), recipe, TASKS, seed=0) for _ in range(2))
    with open_sampler(helped.policy, recipe, cpus=2, gpus=0) as sampler:
        for _ in range(3):
            (_, expected), (metrics, groups) = alone.reinforce(3e-3), helped.reinforce(3e-3, sampler)
            assert metrics["gradient_norm"] > 0
            for ours, theirs in zip(groups, expected, strict=True):
                for rollout, twin in zip(ours.rollouts, theirs.rollouts, strict=True):
                    assert rollout.episode == twin.episode
                    assert rollout.log_probs == pytest.approx(twin.log_probs, abs=2e-3)
