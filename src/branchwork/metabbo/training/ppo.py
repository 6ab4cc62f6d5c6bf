"""Proximal policy optimization on a vector environment whose episodes all end together.

Schulman et al. (2017), "Proximal policy optimization algorithms". A recurrent policy is given the memory
that it had when it acted, so gradients reach back one step.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from branchwork.metabbo.env import OptimizerEnv
from branchwork.metabbo.learned.protocol import Decision
from branchwork.metabbo.training.learner import AdamLearner
from branchwork.runtime.seeds import derive_seed


@dataclass(frozen=True)
class Transition:
    """One step of all the environments, which lie on the first axis of each field."""

    observations: Tensor
    memory: Tensor
    actions: Tensor
    log_probs: Tensor
    values: Tensor
    rewards: Tensor


def advantages(rewards: Tensor, values: Tensor, last_values: Tensor, gamma: float, decay: float) -> Tensor:
    """Generalised advantage estimates, from and to `(steps, envs)`."""
    estimates = rewards + gamma * torch.cat([values[1:], last_values[None]]) - values
    for step in reversed(range(len(estimates) - 1)):
        estimates[step] += gamma * decay * estimates[step + 1]
    return estimates


class PPO(AdamLearner):
    def episode(self, env: OptimizerEnv, seed: int) -> tuple[Tensor, Tensor]:
        """Play one episode and learn from it. Returns each environment's return and final error."""
        observations, info = env.reset(seed=seed)
        generator = torch.Generator(observations.device).manual_seed(derive_seed(seed, "actions"))
        memory = observations.new_zeros(env.num_envs, 0)
        returns, done = observations.new_zeros(env.num_envs), False
        steps: list[Transition] = []
        while not done:
            decision = self._decide(observations, memory)
            actions = decision.actions.sample(generator)
            following, rewards, terminated, _, info = env.step(actions)
            memory = memory if memory.numel() else torch.zeros_like(decision.memory)
            steps.append(
                Transition(
                    observations, memory, actions, decision.actions.log_prob(actions), decision.value, rewards
                )
            )
            observations, memory, done = following, decision.memory, bool(terminated.all())
            returns += rewards
            if done or len(steps) == self.config.steps:
                last_values = torch.zeros_like(rewards) if done else self._decide(observations, memory).value
                self._learn(steps, last_values, generator)
                steps = []
        return returns, info["error"]

    @torch.no_grad()
    def _decide(self, observations: Tensor, memory: Tensor) -> Decision:
        decision: Decision = self.policy(observations, memory)
        return decision

    def _learn(self, steps: list[Transition], last_values: Tensor, generator: torch.Generator) -> None:
        config = self.config
        played = Transition(
            **{name: torch.cat([getattr(step, name) for step in steps]) for name in vars(steps[0])}
        )
        rewards, values = played.rewards.view(len(steps), -1), played.values.view(len(steps), -1)
        gains = advantages(rewards, values, last_values, config.gamma, config.gae_lambda).flatten()
        returns = gains + played.values
        peers = gains.view(-1, config.repeats if config.repeats > 1 else len(gains))
        gains = (peers - peers.mean(1, keepdim=True)).flatten()
        gains /= gains.std(correction=0) + 1e-8

        for _ in range(config.epochs):
            for rows in torch.randperm(len(gains), generator=generator, device=gains.device).chunk(
                config.minibatches
            ):
                decision: Decision = self.policy(played.observations[rows], played.memory[rows])
                ratios = (
                    (decision.actions.log_prob(played.actions[rows]) - played.log_probs[rows])
                    .clamp(max=5)
                    .exp()
                )
                clipped = ratios.clamp(1 - config.clip, 1 + config.clip)
                objective = torch.minimum(ratios * gains[rows], clipped * gains[rows])
                objective = objective + config.entropy * decision.actions.entropy()
                self.descend((decision.value - returns[rows]).square().mean() - objective.mean())
