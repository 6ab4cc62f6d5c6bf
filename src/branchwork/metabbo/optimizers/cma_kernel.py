"""CMA-ES as compiled loops. In a few dozen dimensions torch's time goes to calls, not sums."""

import math

import numpy as np
from numpy.typing import NDArray

from branchwork.metabbo.compiled import compiled
from branchwork.metabbo.outcomes import Floats

MOST_VARIABLES = 40

_Integers = NDArray[np.int64]
_Flags = NDArray[np.bool_]


@compiled
def sample(
    fresh: NDArray[np.float32], z: Floats, filled: _Integers, m: Floats, sigma: Floats, A: Floats, rim: float
) -> Floats:
    """`Strategies.sample`, given a block of standard normal draws for each run. They are added to `z`."""
    runs, block, dim = fresh.shape
    points, period = np.empty((runs, block, dim)), 2 * (1 + 2 * rim)
    for r in range(runs):
        for k in range(block):
            for i in range(dim):
                z[r, filled[r], k, i], total = fresh[r, k, i], 0.0
                for j in range(i + 1):
                    total += A[r, i, j] * fresh[r, k, j]
                x = m[r, 0, i] + sigma[r, 0, 0] * total + rim
                points[r, k, i] = min(max(abs(x - period * np.rint(x / period)) - rim, 0.0), 1.0)
    return points


@compiled
def learn(
    told: Floats,  # (runs, block)
    filled: _Integers,
    z: Floats,  # (runs, most points, dim)
    values: Floats,  # (runs, most points)
    weights: Floats,  # by number of blocks and rank
    rates: Floats,
    expected_norm: float,
    blocks: _Integers,
    m: Floats,
    sigma: Floats,
    C: Floats,
    A: Floats,
    p_sigma: Floats,
    p_c: Floats,
    generation: Floats,
    best_median: Floats,
    stalled_for: Floats,
    finished: _Flags,
) -> None:
    """`Strategies.learn`. From `blocks` on, the arguments are the fields of `Gaussians`."""
    runs, block = told.shape
    dim, order = z.shape[2], np.empty(z.shape[1], np.int64)
    work, new = np.empty((3, dim)), np.empty((2, dim, dim))
    y, z_w, y_w, new_C, new_A = work[0], work[1], work[2], new[0], new[1]
    for r in range(runs):
        for k in range(block):
            values[r, filled[r] * block + k] = told[r, k]
        filled[r] = (filled[r] + 1) % blocks[r]
        if filled[r]:
            continue
        size, rate = blocks[r] * block, rates[blocks[r]]
        c_sigma, c_c, c_1, c_mu, gain_sigma, gain_c = rate[0], rate[1], rate[2], rate[3], rate[4], rate[5]
        _rank(values[r], size, order)
        for i in range(dim):
            z_w[i] = y_w[i] = 0
            for j in range(dim):
                new_C[i, j] = 0
        for rank in range(size):
            k, w, squares = order[rank], weights[blocks[r], rank], 0.0
            for i in range(dim):
                total = 0.0
                for j in range(i + 1):
                    total += A[r, i, j] * z[r, k, j]
                y[i] = total
                squares += z[r, k, i] ** 2
                z_w[i] += max(w, 0.0) * z[r, k, i]
                y_w[i] += max(w, 0.0) * total
            w *= c_mu * dim / max(squares, 1e-30) if w < 0 else c_mu
            for i in range(dim):
                scaled = w * y[i]
                for j in range(i + 1):
                    new_C[i, j] += scaled * y[j]

        generation[r, 0, 0] += 1
        squares = 0.0
        for i in range(dim):
            m[r, 0, i] += sigma[r, 0, 0] * y_w[i]
            p_sigma[r, 0, i] = (1 - c_sigma) * p_sigma[r, 0, i] + gain_sigma * z_w[i]
            squares += p_sigma[r, 0, i] ** 2
        length = math.sqrt(squares) / expected_norm
        h_sigma = length < (1.4 + 2 / (dim + 1)) * math.sqrt(1 - (1 - c_sigma) ** (2 * generation[r, 0, 0]))
        sigma[r, 0, 0] *= math.exp(min(1.0, rate[7] * (length - 1)))
        kept = rate[6] + (0.0 if h_sigma else c_1 * c_c * (2 - c_c))
        for i in range(dim):
            p_c[r, 0, i] = (1 - c_c) * p_c[r, 0, i] + h_sigma * gain_c * y_w[i]
            for j in range(i + 1):
                new_C[i, j] += kept * C[r, i, j] + c_1 * p_c[r, 0, i] * p_c[r, 0, j]

        sound, widest = _cholesky(new_C, new_A), 0.0
        for i in range(dim):
            for j in range(i + 1 if sound else 0):
                C[r, i, j] = C[r, j, i] = new_C[i, j]
                A[r, i, j] = new_A[i, j]
            widest = max(widest, C[r, i, i])
        step = sigma[r, 0, 0] * math.sqrt(widest)
        sigma[r, 0, 0] *= min(max(step, 1e-17), 1.0) / step
        best, median = values[r, order[0]], values[r, order[size // 2]]
        stalled_for[r] = stalled_for[r] + 1 if median >= best_median[r] else 0
        best_median[r] = min(median, best_median[r])
        flat, stalled = median - best <= 2e-14 * abs(best), stalled_for[r] > 100 + 30 * dim / size
        finished[r] = finished[r] or not sound or flat or stalled or step < 1e-13


@compiled
def _rank(values: Floats, size: int, order: _Integers) -> None:
    """A stable order of the first `size` values, by counting, which has no branch to mispredict."""
    for k in range(size):
        before = 0
        for other in range(size):
            before += (values[other] < values[k]) | ((values[other] == values[k]) & (other < k))
        order[before] = k


@compiled
def _cholesky(C: Floats, A: Floats) -> bool:
    """Cholesky factorisation that uses only the lower triangles. Returns whether C is positive definite."""
    for j in range(len(C)):
        for i in range(j, len(C)):
            rest = C[i, j]
            for k in range(j):
                rest -= A[i, k] * A[j, k]
            if i == j and not rest > 1e-60:
                return False
            A[i, j] = math.sqrt(rest) if i == j else rest / A[j, j]
    return True
