"""The optimizers that pilot can launch, and the ways in which it can launch them."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

import torch
from torch import Tensor

from branchwork.metabbo.optimizers.bfgs import Descents, rounds_per_iteration
from branchwork.metabbo.optimizers.cma_update import Gaussians
from branchwork.metabbo.optimizers.cmaes import Generations, Strategies, random_means
from branchwork.metabbo.optimizers.protocol import Arena
from branchwork.metabbo.optimizers.rows import concatenate, take
from branchwork.metabbo.optimizers.sweep import Sweeps

PartName = Literal["cmaes", "bfgs", "sweep"]


class LaunchV1(NamedTuple):
    part: PartName
    start: Literal["random", "centre", "best"]
    step: float = 0
    """The first step size, as a share of the range."""
    blocks: int = 1
    """The population, in default populations."""


LAUNCHES = (
    LaunchV1("sweep", "best"),
    LaunchV1("bfgs", "random", 0.2),
    LaunchV1("bfgs", "best", 0.03),
    LaunchV1("cmaes", "centre", 0.2, 1),
    LaunchV1("cmaes", "centre", 0.2, 2),
    LaunchV1("cmaes", "centre", 0.2, 4),
    LaunchV1("cmaes", "centre", 0.2, 8),
    LaunchV1("cmaes", "random", 0.02, 1),
    LaunchV1("cmaes", "best", 0.002, 1),
    LaunchV1("cmaes", "best", 0.02, 2),
    LaunchV1("cmaes", "best", 0.02, 5),
    LaunchV1("cmaes", "best", 0.08, 5),
)
_MOST_BLOCKS = max(launch.blocks for launch in LAUNCHES)
_FEWEST_ROUNDS = 16


def rounds_per_segment(dim: int) -> int:
    """A segment is the time between two decisions: one line of a sweep, and whole iterations of BFGS."""
    return rounds_per_iteration(dim) * math.ceil(_FEWEST_ROUNDS / rounds_per_iteration(dim))


class PartV1(Protocol):
    """Runs of one optimizer, as a table. Each round it samples one block of points for each."""

    @property
    def finished(self) -> Tensor: ...

    @property
    def step(self) -> Tensor: ...

    @property
    def shape(self) -> Tensor:
        """What it has learned of the function's curvature, as covariance matrices; zeros for nothing."""

    def sample(self) -> Tensor: ...

    def learn(self, values: Tensor) -> None: ...


@dataclass
class PartUsers:
    """The runs that are now using one part."""

    rows: Tensor
    part: PartV1

    @classmethod
    def launch(
        cls, name: PartName, arena: Arena, rows: Tensor, launches: list[LaunchV1], best: Tensor
    ) -> "PartUsers":
        from_best, from_centre = (
            arena.tensor([one.start == s for one in launches]) for s in ("best", "centre")
        )
        start = random_means(arena, len(rows)).sub_(0.5).mul_(1 - from_centre[:, None]).add_(0.5)
        start = start.lerp(best[rows], from_best[:, None])
        step = arena.tensor([one.step for one in launches])
        if name == "sweep":
            return cls(rows, Sweeps.launch(arena, start, rounds_per_segment(arena.dim)))
        if name == "bfgs":
            return cls(rows, Descents.launch(arena, start, step))
        gaussians = Gaussians.around(
            arena, start, step, arena.tensor([one.blocks for one in launches]).long()
        )
        return cls(rows, Strategies(arena, gaussians, Generations.empty(arena, len(rows), _MOST_BLOCKS)))

    def replaced(self, staying: Tensor, launched: "PartUsers") -> "PartUsers":
        return concatenate(take(self, torch.nonzero(staying[self.rows]).flatten()), launched)
