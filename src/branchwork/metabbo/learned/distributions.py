"""Action distributions that draw from a generator of the caller's, which torch's own cannot."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from branchwork.errors import UserError

_HALF_LOG_TAU = 0.5 * math.log(math.tau)


def _noise(like: Tensor, generator: torch.Generator) -> Tensor:
    return torch.randn(like.shape, generator=generator, device=like.device, dtype=like.dtype)


@dataclass(frozen=True)
class Gaussian:
    mean: Tensor  # (runs, ...)
    sigma: Tensor

    def sample(self, generator: torch.Generator) -> Tensor:
        return self.mean.addcmul(self.sigma, _noise(self.mean, generator))

    def log_prob(self, actions: Tensor) -> Tensor:
        surprise = 0.5 * ((actions - self.mean) / self.sigma) ** 2 + self.sigma.log() + _HALF_LOG_TAU
        return -surprise.flatten(1).sum(1)

    def entropy(self) -> Tensor:
        return (self.sigma.log() + _HALF_LOG_TAU + 0.5).flatten(1).sum(1)


@dataclass(frozen=True)
class StudentT:
    """A Gaussian whose sigmas all share one random factor.

    A hundred Gaussian draws always spread alike, and so say next to nothing about what sigma should be.
    """

    mean: Tensor  # (runs, individuals)
    sigma: Tensor
    freedom: int = 6

    def sample(self, generator: torch.Generator) -> Tensor:
        chi = _noise(self.mean.new_empty(len(self.mean), self.freedom), generator)
        return self.mean.addcmul(
            self.sigma * chi.square().mean(1, keepdim=True).rsqrt(), _noise(self.mean, generator)
        )

    def log_prob(self, actions: Tensor) -> Tensor:
        """Like the entropy, up to a constant."""
        distance = ((actions - self.mean) / self.sigma).square().sum(1)
        return -self.entropy() - (self.freedom + self.mean.shape[1]) / 2 * (distance / self.freedom).log1p()

    def entropy(self) -> Tensor:
        return self.sigma.log().sum(1)


@dataclass(frozen=True)
class HerdGaussian:
    """Each individual's own noise, plus one draw that all share.

    Independent noise averages out over a population, and so says little about what the population needs.
    """

    mean: Tensor  # (runs, individuals, controls)
    own_sigma: Tensor  # (runs, 1, controls)
    shared_sigma: Tensor

    def sample(self, generator: torch.Generator) -> Tensor:
        shared = self.shared_sigma * _noise(self.shared_sigma, generator)
        return (self.mean + shared).addcmul_(self.own_sigma, _noise(self.mean, generator))

    def log_prob(self, actions: Tensor) -> Tensor:
        offsets = actions - self.mean
        common = offsets.mean(1, keepdim=True)
        own = (offsets - common).square().sum(1, keepdim=True) / self.own_sigma**2
        shared = self.mean.shape[1] * common**2 / self._common_variance()
        return -(0.5 * (own + shared) + self._log_normaliser()).sum((1, 2))

    def entropy(self) -> Tensor:
        return (self._log_normaliser() + self.mean.shape[1] / 2).sum((1, 2))

    def _common_variance(self) -> Tensor:
        """The covariance's eigenvalue along (1, ..., 1); all the others are `own_sigma` squared."""
        return self.own_sigma**2 + self.mean.shape[1] * self.shared_sigma**2

    def _log_normaliser(self) -> Tensor:
        size = self.mean.shape[1]
        return 0.5 * self._common_variance().log() + (size - 1) * self.own_sigma.log() + size * _HALF_LOG_TAU


@dataclass(frozen=True)
class Categorical:
    logits: Tensor  # (runs, choices)

    def sample(self, generator: torch.Generator) -> Tensor:
        return torch.multinomial(self.logits.softmax(1), 1, generator=generator).flatten()

    def log_prob(self, actions: Tensor) -> Tensor:
        return self.logits.log_softmax(1).gather(1, actions[:, None]).flatten()

    def entropy(self) -> Tensor:
        return -(self.logits.softmax(1) * self.logits.log_softmax(1)).sum(1)


class _NotRandom:
    """An action that the policy fixes, and that therefore has no probability for PPO to raise."""

    def log_prob(self, actions: Tensor) -> Tensor:
        raise UserError(f"the learner ppo needs a random policy, not one that returns {type(self).__name__}")

    def entropy(self) -> Tensor:
        return self.log_prob(torch.empty(0))


@dataclass(frozen=True)
class Exact(_NotRandom):
    """Actions with no randomness, as the learners `es` and `backprop` need."""

    actions: Tensor  # (runs, ...)

    def sample(self, generator: torch.Generator) -> Tensor:
        return self.actions


@dataclass(frozen=True)
class ActionValues(_NotRandom):
    """For the learner `dqn`: each agent takes the choice of the highest value, and breaks ties at random.

    A value of -inf rules a choice out.
    """

    q: Tensor  # (runs, choices), or (runs, agents, choices)

    def sample(self, generator: torch.Generator) -> Tensor:
        noise = torch.rand(self.q.shape, generator=generator, device=self.q.device)
        return (noise + 2 * (self.q == self.q.amax(-1, keepdim=True))).max(-1).indices
