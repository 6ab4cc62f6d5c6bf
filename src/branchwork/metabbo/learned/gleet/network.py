"""GLEET's actor and critic."""

import torch
from torch import Tensor, nn

from branchwork.metabbo.learned.distributions import Gaussian, StudentT
from branchwork.metabbo.learned.gleet.attention import attend
from branchwork.metabbo.learned.protocol import Decision

FEATURES, WIDTH = 9, 16
_LEAST_SIGMA, _MOST_SIGMA = 0.01, 0.7


class _Block(nn.Module):
    """Attention among particles, then a feed-forward layer; each is normalised over the whole swarm."""

    def __init__(self) -> None:
        super().__init__()
        self.query, self.key, self.value, self.out = (nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(4))
        self.feed = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.ReLU(inplace=True), nn.Linear(WIDTH, WIDTH))

    def forward(self, particles: Tensor, queries: Tensor) -> Tensor:
        attended = attend(self.query(queries), self.key(particles), self.value(particles))
        mixed = nn.functional.layer_norm(particles + self.out(attended), particles.shape[1:])
        return nn.functional.layer_norm(mixed + self.feed(mixed), particles.shape[1:])


def _head(narrow: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(WIDTH, 32),
        nn.LeakyReLU(inplace=True),
        nn.Linear(32, narrow),
        nn.LeakyReLU(inplace=True),
        nn.Linear(narrow, 1),
    )


class GLEETPolicy(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Linear(FEATURES, WIDTH, bias=False)
        self.embed_memories = nn.Linear(2 * WIDTH, WIDTH, bias=False)
        self.encoder, self.decoder = _Block(), _Block()
        self.mean, self.sigma, self.critic = _head(8), _head(8), _head(16)
        for parameter in self.mean[-1].parameters():
            nn.init.zeros_(parameter)  # untrained, the two pulls are even

    def forward(self, observations: Tensor, memory: Tensor) -> Decision:
        particles = self.embed(observations[..., :FEATURES])
        # Embedding both remembered sets and then the pair is one linear map, so it is applied as one.
        remember = self.embed_memories.weight @ torch.block_diag(self.embed.weight, self.embed.weight)
        decoded = self.decoder(self.encoder(particles, particles), observations[..., FEATURES:] @ remember.T)
        mean, spread = ((head(decoded).squeeze(2).tanh() + 1) / 2 for head in (self.mean, self.sigma))
        sigma = _LEAST_SIGMA + (_MOST_SIGMA - _LEAST_SIGMA) * spread
        actions = StudentT(mean, sigma) if self.training else Gaussian(mean, sigma)
        return Decision(actions, self.critic(decoded.mean(1)).flatten(), memory)
