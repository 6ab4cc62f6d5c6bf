"""What MadDE and NL-SHADE share: a success history of F and CR, and a population that shrinks."""

from dataclasses import dataclass

import torch
from torch import Tensor

from branchwork.metabbo.optimizers.de import Population
from branchwork.metabbo.optimizers.protocol import Arena
from branchwork.metabbo.optimizers.shade import Archive, positive_cauchy

LAST_SIZE = 4
_FEWEST_GENERATIONS = 20


def first_size(arena: Arena, wanted: int) -> int:
    """The paper's first population, but small enough to leave a short budget some generations."""
    return max(2 * LAST_SIZE, min(wanted, arena.budget // _FEWEST_GENERATIONS))


def spent(population: Population) -> float:
    """The share of the budget that is gone."""
    return min(1, population.evaluations / population.arena.budget)


def empty_archive(arena: Arena, capacity: int) -> Archive:
    return Archive(
        arena.full(0, arena.runs, capacity, arena.dim), arena.full(0, arena.runs, 1, dtype=torch.long)
    )


@dataclass
class Successes:
    """Weighted Lehmer means of the F and CR that succeeded, one pair for each recent generation."""

    means: Tensor  # (runs, memory, 2)
    k: Tensor  # (runs, 1): the next place to write

    @classmethod
    def around(cls, arena: Arena, first: float, memory: int) -> "Successes":
        return cls(arena.full(first, arena.runs, memory, 2), arena.full(0, arena.runs, 1, dtype=torch.long))

    def draw(self, arena: Arena, size: int) -> tuple[Tensor, Tensor]:
        """F and CR for each individual, `(runs, size)`."""
        shape = (len(self.k), size)
        places = arena.integers(self.means.shape[1], *shape, 1)
        M_F, M_CR = self.means.take_along_dim(places, 1).unbind(2)
        F = positive_cauchy(M_F, arena.uniform(*shape)).clamp_(0, 1)
        return F, (M_CR + 0.1 * arena.normal(*shape)).clamp_(0, 1)

    def remember(self, F: Tensor, CR: Tensor, gains: Tensor, new_share: float) -> None:
        """A generation without a success is remembered as 0.5."""
        used = torch.stack([F, CR], 2)
        weights = relative(gains)[..., None] * used
        mean = ((weights * used).sum(1, keepdim=True) / weights.sum(1, keepdim=True)).nan_to_num_(0.5)
        place = self.k[..., None].expand_as(mean)
        self.means = self.means.scatter(1, place, self.means.gather(1, place).lerp_(mean, new_share))
        self.k = (self.k + 1) % self.means.shape[1]


def relative(gains: Tensor) -> Tensor:
    """Gains as shares of each run's largest, so that their sums cannot overflow."""
    return gains / gains.amax(1, keepdim=True).clamp_(min=1e-300)


def mean_gain_shares(gains: Tensor, choices: Tensor, count: int) -> Tensor:
    """`(runs, count)`: each choice's mean gain as a share of all, clipped to [0.1, 0.9] and rescaled."""
    made = torch.nn.functional.one_hot(choices, count).double()
    means = (relative(gains)[:, None] @ made)[:, 0] / made.sum(1).clamp_(min=1)
    shares = (means / means.sum(1, keepdim=True)).nan_to_num_(1 / count).clamp_(0.1, 0.9)
    return shares / shares.sum(1, keepdim=True)
