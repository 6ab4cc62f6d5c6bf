"""COCO's targets, and the moments at which a run's progress is kept."""

import math

TARGETS = tuple(10 ** ((10 - step) / 5) for step in range(51))
"""From 1e2 down to 1e-8."""


def milestones(budget: int) -> list[int]:
    """Counts of evaluations, ten a decade, from 1 to the budget."""
    steps = range(math.ceil(10 * math.log10(budget)))
    return sorted({round(10 ** (step / 10)) for step in steps} | {budget})
