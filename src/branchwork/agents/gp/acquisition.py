"""Choosing the next point from a belief."""

from collections.abc import Iterator, Sequence

import numpy as np

from branchwork.agents.gp.belief import Belief
from branchwork.agents.gp.encoding import Array
from branchwork.agents.protocol import Context, Document, Pending
from branchwork.config.space import Choice, Params

CANDIDATES = 512
"""Uniform draws at the start of the search. Each round then adds half as many."""
STEPS = (0.2, 0.1, 0.05, 0.02, 0.01, 0.003)
"""How far each round looks around the best candidates so far."""
ELITE = 8
SAFE = 0.93
"""The chance of success below which a point is a last resort."""
RISK_PENALTY = 1000


class Acquisition:
    """Log expected improvement, weighed by the chance of success, for the parent and values of one slot."""

    def __init__(self, belief: Belief, context: Context, pending: Sequence[Pending]) -> None:
        self._belief, self._context = belief, context
        # The score to beat is the best expected of any values that have been chosen, if run in this slot.
        chosen = [x | context.fixed for x in [o.x for o in belief.successes] + [p.x for p in pending]]
        self._chosen = belief.encoding.positions(chosen)
        self._expected = belief.expected(chosen, context.parent)
        unscored = [*pending, *belief.failures]
        self._model = belief.scores.believing(belief.features(unscored)) if unscored else belief.scores

    def ranked(self, seed: int) -> Iterator[Params]:
        """Candidates, best first: uniform draws, then ever closer neighbours of the best."""
        generator = np.random.default_rng(seed)
        anywhere = generator.random((CANDIDATES, self._chosen.shape[1]))
        familiar = self._near(self._chosen, self._expected, 0.05, generator)
        positions = self._pinned(np.vstack([anywhere, familiar]))
        values = self._values(positions)
        for step in STEPS:
            neighbours = self._pinned(self._near(positions, values, step, generator))
            positions = np.vstack([positions, neighbours])
            values = np.hstack([values, self._values(neighbours)])
        for index in np.argsort(-values, kind="stable"):
            yield self._belief.encoding.point(positions[index]) | self._context.fixed

    def describe(self, x: Params) -> Document:
        position = self._belief.encoding.positions([x])
        chance = self._belief.chance_of_success(self._features(position))
        return {"acquisition": float(self._values(position)[0]), "success": float(chance[0])}

    def _features(self, positions: Array) -> Array:
        return self._belief.encoding.features(positions, [self._context.parent])

    def _values(self, positions: Array) -> Array:
        features = self._features(positions)
        chance = np.maximum(self._belief.chance_of_success(features), 1e-12)
        risk = RISK_PENALTY * np.maximum(SAFE - chance, 0)
        improvement = self._model.log_expected_improvement(features, float(self._expected.max()))
        return np.asarray(improvement + np.log(chance) - risk)

    def _pinned(self, positions: Array) -> Array:
        fixed = np.array([name in self._context.fixed for name in self._belief.encoding.space])
        return np.where(fixed, self._chosen[0], positions)

    def _near(self, positions: Array, values: Array, step: float, generator: np.random.Generator) -> Array:
        """Choices have no neighbours: now and then one is drawn afresh."""
        centres = generator.choice(positions[np.argsort(-values, kind="stable")[:ELITE]], CANDIDATES // 2)
        moved = np.clip(centres + step * generator.standard_normal(centres.shape), 0, 1)
        redrawn = np.where(generator.random(centres.shape) < 0.2, generator.random(centres.shape), centres)
        is_choice = [isinstance(axis, Choice) for axis in self._belief.encoding.space.values()]
        return np.where(is_choice, redrawn, moved)
