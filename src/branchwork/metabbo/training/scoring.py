"""Running an optimizer on a whole split, in a few large batches."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from branchwork.metabbo.items import Item, runs_that_fit
from branchwork.metabbo.optimizers.protocol import Optimizer
from branchwork.metabbo.outcomes import Outcomes
from branchwork.metabbo.problems.batch import shape_of
from branchwork.metabbo.runs import run
from branchwork.metabbo.suites.lookup import problems_of, suite_of
from branchwork.runtime.seeds import derive_seed

_RUNS_TOGETHER = 400


def run_items(
    optimizer: Optimizer[Any], items: Sequence[Item], runs: int, budget: int, seed: int, device: str = "cpu"
) -> Outcomes:
    """`runs` consecutive rows for each item, in the items' order."""
    problems, measure = problems_of(item for item in items for _ in range(runs)), suite_of(items).measure
    by_shape: dict[tuple[int, int, int], list[int]] = {}
    for row, problem in enumerate(problems):
        by_shape.setdefault(shape_of(problem), []).append(row)
    batches = []
    for (dim, _, tasks), rows in by_shape.items():
        size = runs_that_fit(_RUNS_TOGETHER, dim, tasks)
        batches += [rows[first : first + size] for first in range(0, len(rows), size)]
    parts = [
        run(
            optimizer,
            [problems[row] for row in rows],
            budget,
            derive_seed(seed, rows[0]),
            device,
            measure=measure,
        )
        for rows in batches
    ]
    return Outcomes.join(parts).select(np.concatenate(batches).argsort())
