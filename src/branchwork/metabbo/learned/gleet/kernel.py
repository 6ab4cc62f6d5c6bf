"""Softmax attention for a hundred particles and heads of width four, forwards and backwards.

General kernels waste their vector units on so narrow a head. Here one head's queries lie side by side in a
small table of fixed size, the inner loops run along them, and the attention matrix is never stored.
Arrays are float32 `(swarms, particles, width)`; scores are in base 2.
"""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numba
import numpy as np
from numpy.typing import NDArray

HEAD, LANES = 4, 104

_Array = NDArray[np.float32]
_Function = TypeVar("_Function", bound=Callable[..., Any])

_SCALE = np.float32(HEAD**-0.5)
_TO_BASE_2 = np.float32(HEAD**-0.5 / math.log(2))
_LOWEST = np.float32(-60)  # small enough to be nothing, and far from slow subnormal numbers
_EXP2 = tuple(
    np.polynomial.Chebyshev.interpolate(np.exp2, 4, (0, 1))
    .convert(kind=np.polynomial.Polynomial)
    .coef.astype(np.float32)
)

# Rows of the table, each LANES long; a vector takes HEAD rows.
_QUERY, _SUM, _GIVEN, _SHIFT, _TOTAL, _SIZE = (LANES * row for row in (0, 4, 8, 12, 13, 14))


def _compiled(function: _Function) -> _Function:
    compiled: _Function = numba.njit(fastmath=True, cache=True, nogil=True, error_model="numpy")(function)
    return compiled


@_compiled
def _exp2(x: np.float32) -> np.float32:
    """For x <= 60, in operations that vectorise: a polynomial for the fraction, and the exponent's bits."""
    x = max(x, _LOWEST)
    whole = np.floor(x)
    f = x - whole
    fraction = _EXP2[0] + f * (_EXP2[1] + f * (_EXP2[2] + f * (_EXP2[3] + f * _EXP2[4])))
    return np.float32(fraction * np.int32((np.int32(whole) + 127) << 23).view(np.float32))


@_compiled
def _dot(table: _Array, at: int, x: tuple[np.float32, ...]) -> np.float32:
    return np.float32(
        table[at] * x[0]
        + table[at + LANES] * x[1]
        + table[at + 2 * LANES] * x[2]
        + table[at + 3 * LANES] * x[3]
    )


@_compiled
def _add(table: _Array, at: int, weight: np.float32, x: tuple[np.float32, ...]) -> None:
    for c in range(HEAD):
        table[at + c * LANES] += weight * x[c]


@_compiled
def _head(x: _Array, swarm: int, particle: int, h: int) -> tuple[np.float32, ...]:
    return (
        x[swarm, particle, h],
        x[swarm, particle, h + 1],
        x[swarm, particle, h + 2],
        x[swarm, particle, h + 3],
    )


@_compiled
def _longest(x: _Array, swarm: int, h: int) -> np.float32:
    squares = np.float32(0)
    for particle in range(x.shape[1]):
        a, b, c, d = _head(x, swarm, particle, h)
        squares = max(squares, a * a + b * b + c * c + d * d)
    return np.float32(math.sqrt(squares))


@_compiled
def forward(q: _Array, k: _Array, v: _Array, out: _Array, log_sums: _Array) -> None:
    swarms, particles, width = q.shape
    table = np.empty(_SIZE, np.float32)
    for s in range(swarms):
        for h in range(0, width, HEAD):
            table[:] = 0
            for i in range(particles):
                for c in range(HEAD):
                    table[_QUERY + c * LANES + i] = q[s, i, h + c] * _TO_BASE_2
            if _longest(q, s, h) * _longest(k, s, h) * _TO_BASE_2 > -_LOWEST:  # else no score needs a shift
                for j in range(particles):
                    key = _head(k, s, j, h)
                    for i in range(LANES):
                        score = _dot(table, _QUERY + i, key)
                        table[_SHIFT + i] = max(table[_SHIFT + i], score) if j else score
            for j in range(0, particles - 1, 2):  # two keys halve the table's loads and stores
                key, value = _head(k, s, j, h), _head(v, s, j, h)
                next_key, next_value = _head(k, s, j + 1, h), _head(v, s, j + 1, h)
                for i in range(LANES):
                    weight = _exp2(_dot(table, _QUERY + i, key) - table[_SHIFT + i])
                    next_weight = _exp2(_dot(table, _QUERY + i, next_key) - table[_SHIFT + i])
                    table[_TOTAL + i] += weight + next_weight
                    _add(table, _SUM + i, weight, value)
                    _add(table, _SUM + i, next_weight, next_value)
            for j in range(particles - particles % 2, particles):
                key, value = _head(k, s, j, h), _head(v, s, j, h)
                for i in range(LANES):
                    weight = _exp2(_dot(table, _QUERY + i, key) - table[_SHIFT + i])
                    table[_TOTAL + i] += weight
                    _add(table, _SUM + i, weight, value)
            for i in range(particles):
                log_sums[s, i, h // HEAD] = table[_SHIFT + i] + np.log2(table[_TOTAL + i])
                for c in range(HEAD):
                    out[s, i, h + c] = table[_SUM + c * LANES + i] / table[_TOTAL + i]


@_compiled
def backward(
    q: _Array,
    k: _Array,
    v: _Array,
    out: _Array,
    log_sums: _Array,
    d_out: _Array,
    d_q: _Array,
    d_k: _Array,
    d_v: _Array,
) -> None:
    swarms, particles, width = q.shape
    table = np.empty(_SIZE, np.float32)
    for s in range(swarms):
        for h in range(0, width, HEAD):
            table[:] = 0
            for i in range(particles):
                table[_SHIFT + i] = log_sums[s, i, h // HEAD]
                for c in range(HEAD):
                    table[_QUERY + c * LANES + i] = q[s, i, h + c] * _TO_BASE_2
                    table[_GIVEN + c * LANES + i] = d_out[s, i, h + c]
                    table[_TOTAL + i] += d_out[s, i, h + c] * out[s, i, h + c]
            for j in range(particles):
                key, value = _head(k, s, j, h), _head(v, s, j, h)
                k0 = k1 = k2 = k3 = v0 = v1 = v2 = v3 = np.float32(0)  # scalars stay in registers
                for i in range(LANES):
                    weight = _exp2(_dot(table, _QUERY + i, key) - table[_SHIFT + i])
                    d_score = weight * (_dot(table, _GIVEN + i, value) - table[_TOTAL + i]) * _SCALE
                    k0 += d_score * table[_QUERY + i]
                    k1 += d_score * table[_QUERY + LANES + i]
                    k2 += d_score * table[_QUERY + 2 * LANES + i]
                    k3 += d_score * table[_QUERY + 3 * LANES + i]
                    v0 += weight * table[_GIVEN + i]
                    v1 += weight * table[_GIVEN + LANES + i]
                    v2 += weight * table[_GIVEN + 2 * LANES + i]
                    v3 += weight * table[_GIVEN + 3 * LANES + i]
                    _add(table, _SUM + i, d_score, key)
                for c, (d_key, d_value) in enumerate(((k0, v0), (k1, v1), (k2, v2), (k3, v3))):
                    d_k[s, j, h + c], d_v[s, j, h + c] = d_key / _TO_BASE_2, d_value
            for i in range(particles):
                for c in range(HEAD):
                    d_q[s, i, h + c] = table[_SUM + c * LANES + i]
