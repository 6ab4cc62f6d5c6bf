"""The usual measure for each kind of problem."""

from collections.abc import Sequence
from typing import Any

from branchwork.metabbo.measures.protocol import Measure


def measure_for(problems: Sequence[Any], device: str) -> Measure | None:
    """The measure that suits this kind of problem, or None if COCO's targets score it."""
    if getattr(problems[0], "objectives", 1) > 1:
        from branchwork.metabbo.measures.hypervolume import Hypervolume

        return Hypervolume(problems)
    if all(hasattr(problem, "peaks") for problem in problems):
        from branchwork.metabbo.measures.peaks import PeakRatio

        return PeakRatio(problems)
    if hasattr(problems[0], "tasks"):
        from branchwork.metabbo.measures.tasks import TaskErrors

        return TaskErrors(problems)
    return None
