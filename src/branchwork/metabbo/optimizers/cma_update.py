"""One generation of active CMA-ES, for runs whose populations differ.

Symbols and constants follow Hansen (2016), "The CMA evolution strategy: a tutorial". The factor A is C's
Cholesky factor and not its square root, after Krause, Arbonès and Igel (2016), "CMA-ES with optimal
covariance update and storage complexity": no eigendecomposition is needed.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor

from branchwork.metabbo.optimizers.protocol import Arena


def default_population(dim: int) -> int:
    return 4 + int(3 * math.log(dim))


@dataclass
class Gaussians:
    """A search distribution for each run. Its population is `blocks` times the default."""

    blocks: Tensor  # (runs,)
    m: Tensor  # (runs, 1, dim)
    sigma: Tensor  # (runs, 1, 1)
    C: Tensor  # (runs, dim, dim)
    A: Tensor
    p_sigma: Tensor  # (runs, 1, dim)
    p_c: Tensor
    generation: Tensor  # (runs, 1, 1)
    best_median: Tensor  # (runs,)
    stalled_for: Tensor
    finished: Tensor

    @classmethod
    def around(cls, arena: Arena, m: Tensor, sigma: Tensor, blocks: Tensor) -> "Gaussians":
        runs, dim = m.shape
        identity = torch.eye(dim, dtype=m.dtype, device=m.device).repeat(runs, 1, 1)
        return cls(
            blocks=blocks,
            m=m[:, None].clone(),
            sigma=sigma[:, None, None].clone(),
            C=identity,
            A=identity.clone(),
            p_sigma=arena.full(0, runs, 1, dim),
            p_c=arena.full(0, runs, 1, dim),
            generation=arena.full(0, runs, 1, 1),
            best_median=arena.full(math.inf, runs),
            stalled_for=arena.full(0, runs),
            finished=arena.full(False, runs, dtype=torch.bool),
        )

    def update(self, z: Tensor, values: Tensor, most_blocks: int) -> None:
        """Learn from standard normal draws `(runs, n, dim)`. Beyond a run's population, values are inf."""
        dim = z.shape[-1]
        weights, rates = (table.index_select(0, self.blocks) for table in tables(dim, most_blocks, z.device))
        c_sigma, c_c, c_1, c_mu, gain_sigma, gain_c, decay, speed = rates[..., None, None].unbind(1)
        ranked, order = values.sort(dim=1, stable=True)
        w = torch.empty_like(values).scatter_(1, order, weights[:, : values.shape[1]])[:, None]

        z_w = w.relu() @ z
        y_w = z_w @ self.A.mT
        self.m = self.m.addcmul(self.sigma, y_w)
        self.generation = self.generation + 1

        self.p_sigma = ((1 - c_sigma) * self.p_sigma).addcmul_(gain_sigma, z_w)
        length = self.p_sigma.norm(dim=2, keepdim=True) / expected_norm(dim)
        h_sigma = length < (1.4 + 2 / (dim + 1)) * (1 - (1 - c_sigma) ** (2 * self.generation)).sqrt_()
        self.p_c = ((1 - c_c) * self.p_c).addcmul_(h_sigma * gain_c, y_w)
        self.sigma = self.sigma * (speed * (length - 1)).clamp_(max=1).exp_()

        w = torch.where(w < 0, w * dim / (z * z).sum(2)[:, None].clamp_(min=1e-30), w)
        rank_mu = self.A @ ((z.mT * w) @ z) @ self.A.mT
        C = (decay + ~h_sigma * c_1 * c_c * (2 - c_c)) * self.C
        sound = self._adopt(C.addcmul_(c_1 * self.p_c.mT, self.p_c).addcmul_(c_mu, rank_mu))
        self._judge(ranked, sound)

    @property
    def step(self) -> Tensor:
        """The largest standard deviation along a variable, `(runs,)`."""
        return self.sigma.flatten() * self.C.diagonal(dim1=1, dim2=2).amax(1).sqrt_()

    def _adopt(self, C: Tensor) -> Tensor:
        """A run whose matrix has degenerated keeps its last sound one. Tells which runs are sound."""
        A, failure = torch.linalg.cholesky_ex(C)
        sound: Tensor = (failure == 0) & (A.diagonal(dim1=1, dim2=2).amin(1) > 1e-30)
        if not sound.all():
            C[~sound], A[~sound] = self.C[~sound], self.A[~sound]
        self.C, self.A = C, A
        return sound

    def _judge(self, ranked: Tensor, sound: Tensor) -> None:
        """Keep the step within the cube, and mark the runs that have nothing more to gain."""
        dim, step = self.m.shape[-1], self.step
        self.sigma *= (step.clamp(1e-17, 1) / step)[:, None, None]
        population = self.blocks * default_population(dim)
        best, median = ranked[:, 0], ranked.gather(1, population[:, None] // 2).flatten()
        self.stalled_for = (self.stalled_for + 1) * (median >= self.best_median)
        self.best_median = torch.minimum(median, self.best_median)
        flat = median - best <= 2e-14 * best.abs()
        stalled = self.stalled_for > 100 + 30 * dim / population
        self.finished = self.finished | ~sound | flat | stalled | (step < 1e-13)


def expected_norm(dim: int) -> float:
    return math.sqrt(dim) * (1 - 1 / (4 * dim) + 1 / (21 * dim**2))


@lru_cache(maxsize=16)
def tables(dim: int, most_blocks: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Weights by rank, padded with zeros, and rates. Row b is for a population of b blocks."""
    width = default_population(dim)
    weights = torch.zeros(most_blocks + 1, most_blocks * width, dtype=torch.float64)
    rates = torch.zeros(most_blocks + 1, 8, dtype=torch.float64)
    for blocks in range(1, most_blocks + 1):
        weights[blocks, : blocks * width], rates[blocks] = _defaults(dim, blocks * width)
    return weights.to(device), rates.to(device)


def _defaults(n: int, population: int) -> tuple[Tensor, Tensor]:
    raw = math.log((population + 1) / 2) - torch.arange(1, population + 1, dtype=torch.float64).log()
    good, bad = raw.relu() / raw.relu().sum(), (-raw).relu() / (-raw).relu().sum()
    mu_eff, mu_eff_bad = 1 / float(good @ good), 1 / float(bad @ bad)
    c_sigma = (mu_eff + 2) / (n + mu_eff + 5)
    d_sigma = 1 + 2 * max(0, math.sqrt((mu_eff - 1) / (n + 1)) - 1) + c_sigma
    c_c = (4 + mu_eff / n) / (n + 4 + 2 * mu_eff / n)
    c_1 = 2 / ((n + 1.3) ** 2 + mu_eff)
    c_mu = min(1 - c_1, 2 * (0.25 + mu_eff + 1 / mu_eff - 2) / ((n + 2) ** 2 + mu_eff))
    active = min(1 + c_1 / c_mu, 1 + 2 * mu_eff_bad / (mu_eff + 2), (1 - c_1 - c_mu) / (n * c_mu))
    gain_sigma, gain_c = (math.sqrt(c * (2 - c) * mu_eff) for c in (c_sigma, c_c))
    decay = 1 - c_1 - c_mu * (1 - active)
    rates = [c_sigma, c_c, c_1, c_mu, gain_sigma, gain_c, decay, c_sigma / d_sigma]
    return good - active * bad, raw.new_tensor(rates)
