"""The inner loops of the benchmark's tasks, compiled so that a unit of training takes about a millisecond."""

import numpy as np
from numba import njit
from numpy.typing import NDArray

Array = NDArray[np.float32]
Indices = NDArray[np.int64]
compiled = njit(cache=True, error_model="numpy")

BINS = 16
PENDULUM_UNITS, PENDULUM_STEPS = 6, 60
MOVES = ((0, 1), (1, 0), (0, -1), (-1, 0))


@compiled
def sgd(
    w1: Array, w2: Array, x: Array, y: Array, batch: int, lr: float, decay: float, momentum: float
) -> None:
    """One pass of a network with one ReLU layer: cross-entropy, or with one output squared error."""
    v1, v2 = np.zeros_like(w1), np.zeros_like(w2)
    rate, shrink, keep = np.float32(lr), np.float32(decay), np.float32(momentum)
    for start in range(0, len(x) - batch + 1, batch):
        inputs = x[start : start + batch]
        hidden = np.maximum(inputs @ w1, np.float32(0))
        out = hidden @ w2
        for row in range(batch if out.shape[1] > 1 else 0):
            top, total = out[row].max(), np.float32(0)
            for column in range(out.shape[1]):
                out[row, column] = np.exp(max(out[row, column] - top, np.float32(-30)))
                total += out[row, column]
            out[row] /= total
        error = (out - y[start : start + batch]) / np.float32(batch)
        back = (error @ w2.T) * (hidden > 0)
        for w, v, gradient in ((w1, v1, inputs.T @ back), (w2, v2, hidden.T @ error)):
            for i in range(w.shape[0]):
                for j in range(w.shape[1]):
                    v[i, j] = keep * v[i, j] + gradient[i, j] + shrink * w[i, j]
                    w[i, j] -= rate * v[i, j]


@compiled
def tree(bins: Indices, residual: Array, rows: Indices, depth: int, least: int) -> Array:
    """Fits a regression tree to `rows`, level by level, and returns its prediction for every row."""
    node, columns = np.zeros(len(bins), np.int64), bins.shape[1]
    for level in range(depth):
        sums, counts = np.zeros((2**level, columns, BINS)), np.zeros((2**level, columns, BINS))
        for row in rows:
            for column in range(columns):
                sums[node[row], column, bins[row, column]] += residual[row]
                counts[node[row], column, bins[row, column]] += 1
        split_column, split_bin = np.zeros(2**level, np.int64), np.full(2**level, BINS)
        for each in range(2**level):
            total, count, best = sums[each, 0].sum(), counts[each, 0].sum(), 0.0
            for column in range(columns if count >= 2 * least else 0):
                left = size = 0.0
                for cut in range(BINS):
                    left, size = left + sums[each, column, cut], size + counts[each, column, cut]
                    if least <= size <= count - least:
                        fit = left**2 / size + (total - left) ** 2 / (count - size)
                        if fit > best:
                            best, split_column[each], split_bin[each] = fit, column, cut
        for row in range(len(bins)):
            node[row] = 2 * node[row] + (bins[row, split_column[node[row]]] > split_bin[node[row]])
    leaves, sizes = np.zeros(2**depth), np.full(2**depth, 1e-9)
    for row in rows:
        leaves[node[row]] += residual[row]
        sizes[node[row]] += 1
    return (leaves / sizes)[node].astype(np.float32)


@compiled
def swing_up(policies: Array, angles: Array) -> Array:
    """The mean cost a step of each policy on a pendulum, over these starting angles."""
    costs = np.zeros(len(policies), np.float32)
    for index, w in enumerate(policies):
        for start in angles:
            angle, speed = float(start), 0.0
            for _ in range(PENDULUM_STEPS):
                cos, sin, torque = np.cos(angle), np.sin(angle), 0.0
                for unit in range(0, 4 * PENDULUM_UNITS, 4):
                    signal = w[unit] * cos + w[unit + 1] * sin + w[unit + 2] * speed / 4
                    torque += w[unit + 3] * signal / (1 + abs(signal))
                costs[index] += 1 - cos + 0.01 * speed**2
                speed = min(max(speed + 0.1 * (10 * sin + 5 * min(max(torque, -1), 1)), -8), 8)
                angle += 0.1 * speed
    return costs / np.float32(len(angles) * PENDULUM_STEPS)


@compiled
def factorize(left: Array, right: Array, cells: Indices, table: Array, lr: float, penalty: float) -> None:
    """One pass of SGD over the observed cells of a matrix."""
    for cell in cells:
        u, v = left[cell // table.shape[1]], right[cell % table.shape[1]]
        error = table[cell // table.shape[1], cell % table.shape[1]]
        for k in range(len(u)):
            error -= u[k] * v[k]
        for k in range(len(u)):
            u[k], v[k] = (
                u[k] + lr * (error * v[k] - penalty * u[k]),
                v[k] + lr * (error * u[k] - penalty * v[k]),
            )


@compiled
def walk(q: Array, tolls: Array, steps: int, lr: float, epsilon: float, discount: float, seed: int) -> float:
    """Q-learning on a slippery grid, whose far corner is the goal. Returns the toll paid for each episode."""
    np.random.seed(seed)
    side, paid, episodes, age, row, column = len(tolls), 0.0, 0, 0, 0, 0
    for _ in range(steps):
        if age == 0:
            row, column, episodes = int(_draw() * side), int(_draw() * side), episodes + 1
        action = int(_draw() * 4) if _draw() < epsilon else q[row, column].argmax()
        down, across = MOVES[int(_draw() * 4) if _draw() < 0.2 else action]
        to_row, to_column = min(max(row + down, 0), side - 1), min(max(column + across, 0), side - 1)
        arrived, toll = to_row == to_column == side - 1, tolls[to_row, to_column]
        target = -toll + (0 if arrived else discount * q[to_row, to_column].max())
        q[row, column, action] += lr * (target - q[row, column, action])
        row, column, paid, age = to_row, to_column, paid + toll, 0 if arrived else (age + 1) % (6 * side)
    return paid / episodes


@compiled
def _draw() -> float:
    return np.random.random()
