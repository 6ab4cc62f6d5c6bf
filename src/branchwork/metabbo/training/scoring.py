"""Running an optimizer on a whole split, in a few large batches."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from branchwork.metabbo.items import Item, by_dimension
from branchwork.metabbo.optimizers.protocol import Optimizer
from branchwork.metabbo.outcomes import Outcomes
from branchwork.metabbo.problems.suite import Bbob
from branchwork.metabbo.runs import run
from branchwork.runtime.seeds import derive_seed

_RUNS_TOGETHER = 400


def run_items(
    optimizer: Optimizer[Any], items: Sequence[Item], runs: int, budget: int, seed: int, device: str = "cpu"
) -> Outcomes:
    """`runs` consecutive rows for each item, in the items' order."""
    repeated = [item for item in items for _ in range(runs)]
    batches = [
        rows[first : first + _RUNS_TOGETHER]
        for rows in by_dimension(repeated)
        for first in range(0, len(rows), _RUNS_TOGETHER)
    ]
    parts = [
        run(optimizer, [Bbob(repeated[row]) for row in rows], budget, derive_seed(seed, rows[0]), device)
        for rows in batches
    ]
    return Outcomes.join(parts).select(np.concatenate(batches).argsort())
