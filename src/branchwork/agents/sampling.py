"""Agents that fill the space without looking at the scores."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from branchwork.agents.proposer import Proposer
from branchwork.agents.protocol import Context, Document
from branchwork.config.space import Params
from branchwork.runtime.seeds import derive_seed

_BLOCK = 256


class Random(Proposer):
    """Uniform draws (log-uniform on a log range), without repeats."""

    def _propose(self, context: Context) -> tuple[Params, Document]:
        return self._untried([], context), {}


class Sobol(Proposer):
    """A scrambled Sobol sequence, which covers the space more evenly than random draws."""

    def _propose(self, context: Context) -> tuple[Params, Document]:
        block, row = divmod(self._number, _BLOCK)
        units = _sobol_block(len(self._space), derive_seed(self._seed, "sobol"), block)[row]
        return self._untried([self._point(units, context)], context), {}


@lru_cache(maxsize=8)
def _sobol_block(dimensions: int, seed: int, block: int) -> NDArray[np.float64]:
    from scipy.stats import qmc  # slow to load

    sequence = qmc.Sobol(dimensions, rng=seed)
    if block:
        sequence.fast_forward(block * _BLOCK)
    return np.asarray(sequence.random(_BLOCK))
