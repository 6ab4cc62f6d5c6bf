"""GLEET's network without gradients, compiled. One swarm at a time fits in the cache."""

import math

import numpy as np
from numpy.typing import NDArray

from branchwork.metabbo.compiled import compiled
from branchwork.metabbo.learned.gleet import kernel

_Array = NDArray[np.float32]
_LEAK = np.float32(0.01)


@compiled
def decode(
    observations: _Array,  # (swarms, particles, features)
    embed: _Array,  # (2, features, width): to the particles' embedding, and to the decoder's queries
    matrices: _Array,  # (2 blocks, 6, width, width): query, key, value, out and the two feed-forward layers
    biases: _Array,  # (2 blocks, 2, width)
    hidden: tuple[_Array, _Array, _Array, _Array],  # the weights and biases of the heads' two hidden layers
    out: _Array,  # (swarms, particles, the second hidden layer's width)
    pooled: _Array,  # (swarms, width): the mean of the decoded particles
) -> None:
    """All of `GLEETPolicy.forward` but the last layer of its heads. Matrices multiply from the right."""
    swarms, particles, _ = observations.shape
    width = embed.shape[2]
    work = np.empty((6, 1, particles, width), np.float32)
    x, queries, q, k, v, attended = work[0, 0], work[1, 0], work[2, 0], work[3, 0], work[4, 0], work[5, 0]
    log_sums = np.empty((1, particles, width // kernel.HEAD), np.float32)
    wide = np.empty((particles, len(hidden[1])), np.float32)
    for s in range(swarms):
        np.dot(observations[s], embed[0], x)
        np.dot(observations[s], embed[1], queries)
        for block in range(2):
            np.dot(queries if block else x, matrices[block, 0], q)
            np.dot(x, matrices[block, 1], k)
            np.dot(x, matrices[block, 2], v)
            kernel.forward(work[2], work[3], work[4], work[5], log_sums)
            np.dot(attended, matrices[block, 3], q)
            _add_and_normalise(x, q)
            np.dot(x, matrices[block, 4], k)
            _activate(k, biases[block, 0], np.float32(0))
            np.dot(k, matrices[block, 5], q)
            _activate(q, biases[block, 1], np.float32(1))
            _add_and_normalise(x, q)
        np.dot(x, hidden[0], wide)
        _activate(wide, hidden[1], _LEAK)
        np.dot(wide, hidden[2], out[s])
        _activate(out[s], hidden[3], _LEAK)
        for i in range(particles):
            for c in range(width):
                pooled[s, c] += x[i, c] / np.float32(particles)


@compiled
def _activate(x: _Array, bias: _Array, leak: np.float32) -> None:
    """Adds the bias, then multiplies what is negative by `leak`."""
    for i in range(len(x)):
        for c in range(len(bias)):
            value = x[i, c] + bias[c]
            x[i, c] = value if value > leak * value else leak * value


@compiled
def _add_and_normalise(x: _Array, change: _Array) -> None:
    flat, added = x.ravel(), change.ravel()
    total = squares = np.float32(0)
    for i in range(len(flat)):
        flat[i] += added[i]
        total += flat[i]
    mean = total / np.float32(len(flat))
    for i in range(len(flat)):
        squares += (flat[i] - mean) * (flat[i] - mean)
    scale = np.float32(1 / math.sqrt(squares / len(flat) + 1e-5))
    for i in range(len(flat)):
        flat[i] = (flat[i] - mean) * scale
