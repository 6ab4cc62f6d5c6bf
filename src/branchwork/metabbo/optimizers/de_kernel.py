"""Differential evolution's inner loops, compiled. Each does in one pass what takes torch a dozen."""

import numpy as np
from numpy.typing import NDArray

from branchwork.metabbo.compiled import compiled
from branchwork.metabbo.outcomes import Floats

_Integers = NDArray[np.int64]


@compiled
def trials(
    x: Floats,
    archive: Floats,
    vectors: _Integers,  # (4, runs, size): base, toward, plus and minus
    F: Floats,
    CR: Floats,
    draws: NDArray[np.float32],
    forced: _Integers,
    out: Floats,
) -> None:
    """See `Population.trials`."""
    runs, size, dim = x.shape
    for r in range(runs):
        for i in range(size):
            base, toward, plus, minus = vectors[0, r, i], vectors[1, r, i], vectors[2, r, i], vectors[3, r, i]
            scale, rate, must = F[r, i], CR[r, i], forced[r, i]
            for d in range(dim):
                subtracted = x[r, minus, d] if minus < size else archive[r, minus - size, d]
                parent = x[r, i, d]
                mutant = x[r, base, d] + scale * (
                    x[r, toward, d] - x[r, base, d] + x[r, plus, d] - subtracted
                )
                inside = min(max(mutant, 0.0), 1.0)
                repaired = mutant if inside == mutant else 0.5 * (inside + parent)
                inherited = np.float64(
                    (draws[r, i, d] < rate) | (d == must)
                )  # a branch would be mispredicted
                out[r, i, d] = inherited * repaired + (1 - inherited) * parent


@compiled
def step_over(drawn: _Integers) -> None:
    """See `Population.partners`. `drawn` is `(partners, runs, size)`, and is changed in place."""
    count, runs, size = drawn.shape
    taken = np.empty(count + 1, np.int64)
    for r in range(runs):
        for i in range(size):
            taken[0] = i
            for n in range(count):
                index = drawn[n, r, i]
                for place in range(n + 1):
                    index += index >= taken[place]
                drawn[n, r, i] = index
                for place in range(n + 1):
                    taken[place], index = min(taken[place], index), max(taken[place], index)
                taken[n + 1] = index


@compiled
def copy_rows(into: Floats, places: _Integers, rows: Floats) -> None:
    """Copy `rows` `(runs, n, dim)` to their `places` in `into`, in order. A place of -1 skips the row."""
    runs, count, dim = rows.shape
    for r in range(runs):
        for i in range(count):
            for d in range(dim if places[r, i] >= 0 else 0):
                into[r, places[r, i], d] = rows[r, i, d]
