"""Agents that fill the space without looking at the scores."""

from branchwork.agents.protocol import Context, Document
from branchwork.agents.sampler import Sampler
from branchwork.agents.sobol_sequence import sobol_point
from branchwork.config.space import Params
from branchwork.runtime.seeds import derive_seed


class Random(Sampler):
    """Uniform draws (log-uniform on a log range), without repeats."""

    def _propose(self, context: Context) -> tuple[Params, Document]:
        return self._untried([], context), {}


class Sobol(Sampler):
    """A scrambled Sobol sequence, which covers the space more evenly than random draws."""

    def _propose(self, context: Context) -> tuple[Params, Document]:
        units = sobol_point(len(self._space), derive_seed(self._seed, "sobol"), self._number)
        return self._untried([self._point(units, context)], context), {}
