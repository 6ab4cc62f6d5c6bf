"""Pilot's parts in a fixed order: the baseline that tells learning from good parts."""

import math
from dataclasses import dataclass

import numpy as np

from branchwork.metabbo.learned.pilot.actions import CONTINUE, LAUNCHES, NAMES, RESUME_BEST
from branchwork.metabbo.learned.pilot.portfolio import PartRun, Portfolio

SCHEDULES = (
    "bfgs separable surrogate | cma6 bfgs bfgs bfgs bfgs cma-wide bfgs bfgs bfgs bfgs cma-local cma-narrow",
    "bfgs separable bfgs bfgs cma3 | bfgs bfgs bfgs bfgs-near bfgs bfgs cma6 sweep cma-handover",
    "separable bfgs cma-handover surrogate | bfgs bfgs cma6 bfgs bfgs bfgs-best bfgs bfgs cma3",
    "bfgs separable bfgs-best | cma6 bfgs bfgs cma-wide",
    "bfgs separable surrogate | bfgs",
)

_LAST_SHARE = 0.08  # of the budget, which goes to the run that found the best point


@dataclass(frozen=True)
class Schedule:
    """Launches by name, as "opening | cycle": the opening once, then the cycle until the budget ends.

    Each runs until it finishes or stalls.
    """

    text: str

    def __call__(self, portfolio: Portfolio, rng: np.random.Generator) -> int:
        allowed, run = portfolio.allowed(), portfolio.active
        if portfolio.evaluations > (1 - _LAST_SHARE) * portfolio.budget:
            if allowed[RESUME_BEST]:
                return RESUME_BEST
            if allowed[CONTINUE]:
                return CONTINUE
        if run and allowed[CONTINUE] and not _stalled(run):
            return CONTINUE
        opening, cycle = (half.split() for half in self.text.split("|"))
        position = sum(tally.runs for tally in portfolio.tallies)
        name = opening[position] if position < len(opening) else cycle[(position - len(opening)) % len(cycle)]
        return NAMES.index(name) if allowed[NAMES.index(name)] else NAMES.index("bfgs")


def _stalled(run: PartRun) -> bool:
    part, lag = LAUNCHES[run.launch].part, run.best - run.rival
    if part == "separable":
        return run.part.fit < 0.5 or (len(run.gains) > 7 and not any(run.gains[-2:]))
    if part == "bfgs":
        return lag > 10 * run.gains[-1] or lag == math.inf
    return part == "cmaes" and (
        lag > 100 * run.part.spread or (len(run.gains) > 5 and not any(run.gains[-4:]))
    )
