"""The shifts, rotations and peaks that make a BBOB instance, drawn exactly as COCO draws them."""

import math
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

_MODULUS = 2**31 - 1
_SEED_TWINS = {4: 3, 18: 17}
_SECOND_STREAM = 1_000_000
_SCHWEFEL_OPTIMUM = 4.2096874637


def uniform(count: int, seed: int) -> Array:
    """Park and Miller's generator behind a Bays-Durham shuffle."""
    warm_up = [seed := 16807 * seed % _MODULUS for _ in range(40)]
    table, drawn = warm_up[:7:-1], []
    last = table[0]
    for _ in range(count):
        seed = 16807 * seed % _MODULUS
        slot = last // 67108865
        last, table[slot] = table[slot], seed
        drawn.append(last)
    return np.asarray(np.array(drawn) / _MODULUS)


def _normal(count: int, seed: int) -> Array:
    radius, angle = uniform(2 * count, seed).reshape(2, count)
    return np.asarray(np.sqrt(-2 * np.log(radius)) * np.cos(2 * np.pi * angle))


def orthonormal(matrix: Array) -> Array:
    """What Gram-Schmidt makes of the columns."""
    q, r = np.linalg.qr(matrix)
    return np.asarray(q * np.sign(np.diag(r)))


def rotation(dim: int, seed: int) -> Array:
    return orthonormal(_normal(dim * dim, seed).reshape(dim, dim).T)


def instance_seed(function: int, instance: int) -> int:
    return _SEED_TWINS.get(function, function) + 10_000 * instance


def optimal_value(function: int, instance: int) -> float:
    seed = instance_seed(function, instance)
    cauchy = _normal(1, seed)[0] / _normal(1, seed + 1)[0]
    return min(1000.0, max(-1000.0, math.floor(1e4 * cauchy + 0.5) / 100))


@lru_cache(maxsize=4096)
def draw(function: int, instance: int, dim: int) -> dict[str, Array]:
    """`x_opt`, the rotations `R` and `Q`, and on Gallagher's functions `peaks` and their `widths`."""
    seed = instance_seed(function, instance)
    drawn = {"R": rotation(dim, seed + _SECOND_STREAM), "Q": rotation(dim, seed)}
    if function in (21, 22):
        drawn |= gallagher_peaks(function, dim, seed)
        return drawn | {"x_opt": drawn["peaks"][0]}
    return drawn | {"x_opt": optimal_point(function, dim, seed, drawn["Q"])}


def optimal_point(function: int, dim: int, seed: int, Q: Array) -> Array:
    shares = uniform(dim, seed + _SECOND_STREAM * (function == 12))
    point = 8 * np.floor(1e4 * shares) / 1e4 - 4
    point[point == 0] = -1e-5
    match function:
        case 4:
            point[::2] = abs(point[::2])
        case 5:
            point = np.copysign(5, point)
        case 8:
            point *= 0.75
        case 9 | 19:
            point = Q.sum(0) / (2 * max(1, math.sqrt(dim) / 8))
        case 20:
            point = np.copysign(_SCHWEFEL_OPTIMUM / 2, shares - 0.5)
        case 24:
            point = np.copysign(1.25, _normal(dim, seed))
    return np.asarray(point)


def gallagher_peaks(function: int, dim: int, seed: int) -> dict[str, Array]:
    count, reach, first_condition = (101, 5.0, math.sqrt(1000)) if function == 21 else (21, 4.9, 1000.0)
    conditions = [first_condition, *1000 ** (np.argsort(uniform(count - 1, seed)) / (count - 2))]
    widths = [
        condition ** (np.argsort(uniform(dim, seed + 1000 * peak)) / (dim - 1) - 0.5)
        for peak, condition in enumerate(conditions)
    ]
    peaks = reach * (2 * uniform(count * dim, seed).reshape(count, dim) - 1)
    peaks[0] *= 0.8
    return {"peaks": peaks, "widths": np.array(widths)}
