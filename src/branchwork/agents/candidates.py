"""The search for the points that a model rates highest."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from branchwork.agents.gp.encoding import Encoding
from branchwork.agents.scaling import Array
from branchwork.config.space import Params, active
from branchwork.config.where import Where

CANDIDATES = 256
STEPS = (0.15, 0.05, 0.01)
"""How far each round of the search looks around the best candidates so far."""

Rating = Callable[[Array], Array]
"""From positions, a row each, to a number for each. Higher is better."""


@dataclass(frozen=True)
class CandidateSearch:
    """Rates random candidates, and then ever closer ones to the best."""

    encoding: Encoding
    fixed: Params
    """Values that every candidate keeps."""
    where: Where
    generator: np.random.Generator

    def ranked(self, rate: Rating, known: Array, merits: Array, starts: Array) -> Iterator[Params]:
        """Distinct, allowed points by falling rating.

        Args:
            rate: The rating.
            known: Positions. The first round includes neighbours of the best of them.
            merits: One for each of `known`. Higher is better.
            starts: Further positions for the first round.
        """
        encoding = self.encoding
        anywhere = self.generator.random((CANDIDATES, len(encoding.space)))
        first = np.concatenate([anywhere, self._around(known, merits, 0.1), starts])
        positions, values = self._rated(rate, first)
        for step in STEPS if len(positions) else ():
            neighbours, theirs = self._rated(rate, self._around(positions, values, step))
            positions, values = np.concatenate([positions, neighbours]), np.concatenate([values, theirs])
        for position in encoding.distinct(positions[np.argsort(-values, kind="stable")]):
            yield active(encoding.space, encoding.point(position) | self.fixed)

    def _rated(self, rate: Rating, positions: Array) -> tuple[Array, Array]:
        """The nearest points with the fixed values, as far as they are allowed, and their ratings."""
        encoding = self.encoding
        if self.fixed:
            is_fixed = [name in self.fixed for name in encoding.space]
            positions = np.where(is_fixed, encoding.positions([self.fixed]), positions)
        positions = encoding.allowed(encoding.rounded(positions), self.where)
        return positions, rate(positions) if len(positions) else np.zeros(0)

    def _around(self, positions: Array, values: Array, step: float) -> Array:
        """Neighbours of the best four positions. Some coordinates are drawn anew, as a choice needs."""
        best, generator = np.argsort(-values, kind="stable")[:4], self.generator
        centres = positions[best[generator.integers(len(best), size=CANDIDATES // 4)]]
        moved = centres + step * generator.standard_normal(centres.shape)
        return np.where(generator.random(centres.shape) < 0.1, generator.random(centres.shape), moved)
