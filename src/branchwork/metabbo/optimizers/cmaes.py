"""Active CMA-ES, asked for one block of points at a time.

A block is the default population. A run with a larger population spreads a generation over several blocks,
so that runs with different populations still advance in step, as one tensor.
"""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from branchwork.metabbo.optimizers import cma_kernel
from branchwork.metabbo.optimizers.cma_update import Gaussians, default_population, expected_norm, tables
from branchwork.metabbo.optimizers.protocol import Arena
from branchwork.metabbo.optimizers.rows import put, take

DEFAULT_STEP = 0.2
_RIM = 0.01


@dataclass
class Generations:
    """What each run has drawn so far in its current generation."""

    z: Tensor  # (runs, most blocks, block, dim)
    values: Tensor  # (runs, most blocks, block)
    filled: Tensor  # (runs,)

    @classmethod
    def empty(cls, arena: Arena, runs: int, most_blocks: int) -> "Generations":
        shape = (runs, most_blocks, default_population(arena.dim))
        filled = arena.full(0, runs, dtype=torch.long)
        return cls(arena.full(0, *shape, arena.dim), arena.full(math.inf, *shape), filled)


@dataclass
class Strategies:
    arena: Arena
    gaussians: Gaussians
    generations: Generations

    @classmethod
    def scatter(cls, arena: Arena, most_blocks: int = 1) -> "Strategies":
        runs = arena.runs
        sigma, blocks = arena.full(DEFAULT_STEP, runs), arena.full(1, runs, dtype=torch.long)
        means = random_means(arena, runs) if arena.start is None else arena.start.repeat(runs, 1)
        gaussians = Gaussians.around(arena, means, sigma, blocks)
        return cls(arena, gaussians, Generations.empty(arena, runs, most_blocks))

    @property
    def finished(self) -> Tensor:
        return self.gaussians.finished

    @property
    def step(self) -> Tensor:
        return self.gaussians.step

    @property
    def shape(self) -> Tensor:
        return self.gaussians.C

    def sample(self) -> Tensor:
        gaussians, drawn = self.gaussians, self.generations
        if self._is_compiled():
            shape = drawn.z.shape[:1] + drawn.z.shape[2:]
            fresh = torch.randn(shape, generator=self.arena.generator, dtype=torch.float32)
            given = _arrays(fresh, drawn.z, drawn.filled, gaussians.m, gaussians.sigma, gaussians.A)
            return torch.from_numpy(cma_kernel.sample(*given, _RIM))  # type: ignore[call-arg]
        z = self.arena.normal(*drawn.z[:, 0].shape)
        drawn.z.flatten(0, 1).index_copy_(0, self._slots(), z)
        return fold(gaussians.m.addcmul(gaussians.sigma, z @ gaussians.A.mT))

    def learn(self, values: Tensor) -> None:
        drawn, dim = self.generations, self.arena.dim
        if self._is_compiled():
            given = _arrays(values.contiguous(), drawn.filled, drawn.z.flatten(1, 2), drawn.values.flatten(1))
            given += [*_arrays(*tables(dim, drawn.z.shape[1], values.device)), expected_norm(dim)]
            cma_kernel.learn(*given, *_arrays(*vars(self.gaussians).values()))
            return
        drawn.values.flatten(0, 1).index_copy_(0, self._slots(), values)
        drawn.filled += 1
        ready = (drawn.filled == self.gaussians.blocks).nonzero().flatten()
        if len(ready):
            gaussians = take(self.gaussians, ready)
            longest = int(gaussians.blocks.max())
            z, told = (
                part[:, :longest].index_select(0, ready).flatten(1, 2) for part in (drawn.z, drawn.values)
            )
            gaussians.update(z, told, most_blocks=drawn.z.shape[1])
            put(self.gaussians, ready, gaussians)
            drawn.filled.index_fill_(0, ready, 0)

    def restart(self, rows: Tensor, gaussians: Gaussians) -> None:
        put(self.gaussians, rows, gaussians)
        self.generations.values[rows] = math.inf
        self.generations.filled[rows] = 0

    def _is_compiled(self) -> bool:
        return self.gaussians.m.is_cpu and self.arena.dim <= cma_kernel.MOST_VARIABLES

    def _slots(self) -> Tensor:
        runs, most_blocks, _ = self.generations.values.shape
        return (
            torch.arange(0, runs * most_blocks, most_blocks, device=self.arena.device)
            + self.generations.filled
        )


def _arrays(*tensors: Tensor) -> list[Any]:
    return [tensor.numpy() for tensor in tensors]


def random_means(arena: Arena, runs: int) -> Tensor:
    return 0.1 + 0.8 * arena.uniform(runs, arena.dim)


def fold(x: Tensor) -> Tensor:
    """Mirror all of space into the cube. A thin flat rim lets a search land exactly on a bound."""
    side = 1 + 2 * _RIM
    x = x + _RIM
    return x.sub_((x / (2 * side)).round_(), alpha=2 * side).abs_().sub_(_RIM).clamp_(0, 1)


@dataclass(frozen=True)
class CMAES:
    """The default population and no restarts."""

    def start(self, arena: Arena) -> Strategies:
        return Strategies.scatter(arena)

    def ask(self, state: Strategies) -> Tensor:
        return state.sample()

    def tell(self, state: Strategies, points: Tensor, values: Tensor) -> None:
        state.learn(values)
