"""One whole search: a few first points, then a decision and a segment in turn."""

import math
from collections.abc import Callable

import numpy as np

from branchwork.metabbo.learned.pilot.parts.protocol import Iteration
from branchwork.metabbo.learned.pilot.portfolio import Portfolio
from branchwork.metabbo.outcomes import Floats

Chooser = Callable[[Portfolio, np.random.Generator], int]
"""Returns one of the actions that the portfolio allows."""

_FAILED = 1e300  # the value that an `Optimizer` is told for NaN and the infinities


class PilotSearch:
    """`points` are the next to evaluate, `(n, dim)` in the unit cube; `tell` takes their values."""

    def __init__(
        self,
        choose: Chooser,
        dim: int,
        budget: int,
        seed: int,
        start: Floats | None = None,
        grain: Floats | None = None,
    ) -> None:
        """`start` is the first point, by default the centre. `grain` is as for `CMAES`."""
        self._choose, self._rng = choose, np.random.default_rng(seed)
        self.portfolio = Portfolio(budget, self._rng, np.full(dim, 0.5) if start is None else start, grain)
        self._steps = self._search()
        self.points = next(self._steps)

    # Overflow is expected on wild functions, and the parts check their results for it.
    @np.errstate(all="ignore")
    def tell(self, values: Floats) -> None:
        if not values.max() < _FAILED:
            failed = ~(values < _FAILED)
            values = np.where(failed, math.inf, values)
            self.portfolio.failures += int(failed.sum())
        self.portfolio.record(self.points, values)
        self.points = self._steps.send(values)

    def _search(self) -> Iteration:
        portfolio = self.portfolio
        yield from self._measure_scale()
        while True:
            run = portfolio.act(self._choose(portfolio, self._rng))
            part, tally, began, record = (
                run.part,
                portfolio.tallies[run.launch],
                run.evaluations,
                portfolio.best,
            )
            end, before, run.earlier_step = began + portfolio.segment(run), run.best, part.step
            while run.evaluations < end and not part.finished:
                yield from part.iterate()
                if before == math.inf:
                    before = run.best + part.spread
            run.gains.append(before - run.best if run.best < math.inf else 0)
            tally.evaluations += run.evaluations - began
            tally.best, tally.fit = min(tally.best, run.best), part.fit
            if record - portfolio.best > 1e-10 * portfolio.scale:
                portfolio.improved_at = portfolio.evaluations

    def _measure_scale(self) -> Iteration:
        """Random points until two values differ, then the best one again, to see whether there is noise."""
        portfolio = self.portfolio
        values = yield np.concatenate([portfolio.best_x[None], self._rng.random((2, portfolio.dim))])
        portfolio.start_value = float(values[0])
        while len(values := np.unique(values[np.isfinite(values)])) < 2:
            values = np.append(values, (yield self._rng.random((portfolio.dim + 3, portfolio.dim))))
        portfolio.scale = min(float(values[-1] - values[0]), 30 * float(values[1] - values[0]), _FAILED)
        best = portfolio.best
        portfolio.noise = abs(float((yield portfolio.best_x[None])[0]) - best)
