"""An evolution strategy on the policy's weights.

Salimans, Ho, Chen, Sidor and Sutskever (2017), "Evolution strategies as a scalable alternative to
reinforcement learning". The repeats of a problem are the population: each plays with weights of its own,
in mirrored pairs, and all of them in one batch.
"""

import torch
from torch import Tensor

from branchwork.metabbo.env import OptimizerEnv
from branchwork.metabbo.training.learner import AdamLearner
from branchwork.runtime.seeds import derive_seed


class ES(AdamLearner):
    def episode(self, env: OptimizerEnv, seed: int) -> tuple[Tensor, Tensor]:
        """Play one episode and learn from it. Returns each environment's return and final error."""
        observations, info = env.reset(seed=seed)
        generator = torch.Generator(observations.device).manual_seed(derive_seed(seed, "actions"))
        size, parameters, noise = self.config.repeats, dict(self.policy.named_parameters()), {}
        for name, parameter in parameters.items():
            half = parameter.new_empty(size // 2, *parameter.shape).normal_(generator=generator)
            noise[name] = torch.cat([half, -half])
        weights = {name: parameters[name].detach() + self.config.sigma * noise[name] for name in noise}

        def act(own: dict[str, Tensor], seen: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
            decision = torch.func.functional_call(self.policy, own, (seen, memory))
            return decision.actions.sample(generator), decision.memory

        act_for_all = torch.vmap(act, in_dims=(0, 1, 1), out_dims=1, randomness="different")
        memory = observations.new_zeros(env.num_envs // size, size, 0)
        returns, done = observations.new_zeros(env.num_envs), False
        while not done:
            actions, memory = act_for_all(weights, observations.unflatten(0, (-1, size)), memory)
            observations, rewards, terminated, _, info = env.step(actions.flatten(0, 1))
            returns, done = returns + rewards, bool(terminated.all())

        peers = returns.view(-1, size)
        utilities = (peers[:, :, None] - peers[:, None]).sign().mean((0, 2))  # centred ranks; ties are equal
        ascent = sum((torch.tensordot(utilities, noise[name], 1) * parameters[name]).sum() for name in noise)
        self.descend(-torch.as_tensor(ascent) / size)
        return returns, info["error"]
