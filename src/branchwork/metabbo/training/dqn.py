"""Double deep Q-learning, for one agent or several that share a network.

Van Hasselt, Guez and Silver (2016), "Deep reinforcement learning with double Q-learning". Agents that have
rewards of their own learn each from its own. Agents that share one reward learn the sum of their values:
Sunehag et al. (2018), "Value-decomposition networks for cooperative multi-agent learning".

The replay memory is the latest episode of all the environments.
"""

import copy
from typing import NamedTuple

import torch
from torch import Tensor, nn

from branchwork.errors import UserError
from branchwork.metabbo.env import OptimizerEnv
from branchwork.metabbo.learned.distributions import ActionValues
from branchwork.metabbo.training.learner import AdamLearner
from branchwork.runtime.seeds import derive_seed


class _Replay(NamedTuple):
    """Transitions of all steps and environments. The one that follows row i is row i + environments."""

    observations: Tensor
    actions: Tensor  # (transitions, agents)
    rewards: Tensor  # (transitions, agents), or (transitions, 1) where the agents share one


class DQN(AdamLearner):
    def episode(self, env: OptimizerEnv, seed: int) -> tuple[Tensor, Tensor]:
        """Play one episode and learn from it. Returns each environment's return and final error."""
        observations, info = env.reset(seed=seed)
        generator = torch.Generator(observations.device).manual_seed(derive_seed(seed, "actions"))
        returns, done, steps = observations.new_zeros(env.num_envs), False, []
        while not done:
            actions = self._explore(observations, generator)
            following, rewards, terminated, _, info = env.step(actions)
            earned = info["agent_rewards"].float() if "agent_rewards" in info else self._shared(rewards)
            steps.append((observations, actions.view(env.num_envs, -1), earned))
            observations, returns, done = following, returns + rewards, bool(terminated.all())
        self._learn(_Replay(*map(torch.cat, zip(*steps, strict=True))), env.num_envs, generator)
        return returns, info["error"]

    @torch.no_grad()
    def _explore(self, observations: Tensor, generator: torch.Generator) -> Tensor:
        q = _action_values(self.policy, observations)
        noise = torch.rand(q.shape, generator=generator, device=q.device).masked_fill_(q.isinf(), -1)
        at_random = torch.rand(q.shape[:-1], generator=generator, device=q.device) < self.config.epsilon
        return torch.where(at_random, noise.argmax(-1), ActionValues(q).sample(generator))

    def _shared(self, rewards: Tensor) -> Tensor:
        """The rewards, standardised among the repeats of each problem if there are several."""
        if self.config.repeats == 1:
            return rewards[:, None]
        peers = rewards.view(-1, self.config.repeats)
        return ((peers - peers.mean(1, keepdim=True)) / (peers.std(1, keepdim=True) + 1e-8)).view(-1, 1)

    def _learn(self, replay: _Replay, envs: int, generator: torch.Generator) -> None:
        config, count = self.config, len(replay.actions)

        def values(network: nn.Module, rows: Tensor) -> Tensor:
            q = _action_values(network, replay.observations[rows])
            return q.view(len(rows), -1, q.shape[-1])

        def of(q: Tensor, actions: Tensor) -> Tensor:
            chosen = q.gather(2, actions[..., None])[..., 0]
            return chosen.sum(1, keepdim=True) if replay.rewards.shape[1] == 1 else chosen

        for _ in range(config.epochs):
            target = copy.deepcopy(self.policy)
            for rows in torch.randperm(count, generator=generator, device=generator.device).chunk(
                config.minibatches
            ):
                with torch.no_grad():
                    following = (rows + envs).clamp_(max=count - 1)
                    ahead = of(values(target, following), values(self.policy, following).argmax(2))
                    aims = replay.rewards[rows] + config.gamma * ahead * (rows + envs < count)[:, None]
                self.descend(
                    nn.functional.mse_loss(of(values(self.policy, rows), replay.actions[rows]), aims)
                )


def _action_values(policy: nn.Module, observations: Tensor) -> Tensor:
    actions = policy(observations, observations.new_zeros(len(observations), 0)).actions
    if not isinstance(actions, ActionValues):
        raise UserError(
            f"the learner dqn needs a policy that returns ActionValues, not {type(actions).__name__}"
        )
    return actions.q
