"""GLEET's actor and critic."""

from typing import Any

import torch
from torch import Tensor, nn

from branchwork.metabbo.learned.distributions import Gaussian, StudentT
from branchwork.metabbo.learned.gleet import inference
from branchwork.metabbo.learned.gleet.attention import attend
from branchwork.metabbo.learned.protocol import Decision

FEATURES, WIDTH = 9, 16
_LEAST_SIGMA, _MOST_SIGMA = 0.01, 0.7


class Block(nn.Module):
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
        self.encoder, self.decoder = Block(), Block()
        self.mean, self.sigma, self.critic = _head(8), _head(8), _head(16)
        for parameter in self.mean[-1].parameters():
            nn.init.zeros_(parameter)  # untrained, the two pulls are even

    def forward(self, observations: Tensor, memory: Tensor) -> Decision:
        # Embedding both remembered sets and then the pair is one linear map, so it is applied as one.
        remember = self.embed_memories.weight @ torch.block_diag(self.embed.weight, self.embed.weight)
        if observations.is_cpu and not torch.is_grad_enabled():
            outputs, pooled = self._compiled(observations, remember)
        else:
            particles, queries = (
                self.embed(observations[..., :FEATURES]),
                observations[..., FEATURES:] @ remember.T,
            )
            decoded = self.decoder(self.encoder(particles, particles), queries)
            outputs, pooled = [self.mean(decoded), self.sigma(decoded)], decoded.mean(1)
        mean, spread = ((output.squeeze(2).tanh() + 1) / 2 for output in outputs)
        sigma = _LEAST_SIGMA + (_MOST_SIGMA - _LEAST_SIGMA) * spread
        actions = StudentT(mean, sigma) if self.training else Gaussian(mean, sigma)
        return Decision(actions, self.critic(pooled).flatten(), memory)

    def _compiled(self, observations: Tensor, remember: Tensor) -> tuple[list[Tensor], Tensor]:
        """The outputs of the two heads, and the mean of the decoded particles."""
        p: dict[str, Tensor] = dict(self.named_parameters())
        blocks, heads = ("encoder", "decoder"), ("mean", "sigma")
        layers = ("query", "key", "value", "out", "feed.0", "feed.2")
        embed = torch.block_diag(p["embed.weight"], remember).view(2, WIDTH, -1).mT
        matrices = torch.stack([p[f"{block}.{layer}.weight"] for block in blocks for layer in layers]).mT
        biases = torch.stack([p[f"{block}.{layer}.bias"] for block in blocks for layer in layers[4:]])
        first, second, last = ([p[f"{head}.{n}.weight"] for head in heads] for n in (0, 2, 4))
        b_first, b_second, b_last = (torch.cat([p[f"{head}.{n}.bias"] for head in heads]) for n in (0, 2, 4))
        hidden = (torch.cat(first).T, b_first, torch.block_diag(*second).T, b_second)
        out = observations.new_empty(*observations.shape[:2], len(b_second))
        pooled = observations.new_zeros(len(observations), WIDTH)
        inference.decode(
            _array(observations),
            _array(embed),
            _array(matrices.unflatten(0, (2, -1))),
            _array(biases.unflatten(0, (2, -1))),
            (_array(hidden[0]), _array(hidden[1]), _array(hidden[2]), _array(hidden[3])),
            out.numpy(),
            pooled.numpy(),
        )
        outputs = torch.addmm(b_last[:, None], torch.block_diag(*last), out.flatten(0, 1).T)
        return list(outputs.view(2, *out.shape[:2], 1)), pooled


def _array(tensor: Tensor) -> Any:
    return tensor.contiguous().numpy()
