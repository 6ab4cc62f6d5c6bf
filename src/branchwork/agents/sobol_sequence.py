"""The points of `scipy.stats.qmc.Sobol`, without the second that importing `scipy.stats` takes.

The direction numbers are those of Joe and Kuo (2008). They are scrambled by a random lower triangular
matrix and a random shift (Matoušek 1998), drawn in the order in which SciPy draws them.
"""

import inspect
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

BITS = 30
_BLOCK = 256

_JOE_KUO = (
    (3, 1),
    (7, 1, 3),
    (11, 1, 3, 1),
    (13, 1, 1, 1),
    (19, 1, 1, 3, 3),
    (25, 1, 3, 5, 13),
    (37, 1, 1, 5, 5, 17),
    (41, 1, 1, 5, 5, 5),
    (47, 1, 1, 7, 11, 19),
    (55, 1, 1, 5, 1, 1),
    (59, 1, 1, 1, 3, 11),
    (61, 1, 3, 5, 5, 31),
    (67, 1, 3, 3, 9, 7, 49),
    (91, 1, 1, 1, 15, 21, 21),
    (97, 1, 3, 1, 13, 27, 49),
    (103, 1, 1, 1, 15, 7, 5),
    (109, 1, 3, 1, 15, 13, 25),
    (115, 1, 1, 5, 5, 19, 61),
)
"""For each dimension after the first: a primitive polynomial, and the first direction numbers."""


def sobol_point(dimensions: int, seed: int, number: int) -> list[float]:
    """Point `number`, from 0, of the scrambled sequence in the unit cube."""
    if dimensions > len(_JOE_KUO) + 1:
        block, row = divmod(number, _BLOCK)
        return _block_from_scipy(dimensions, seed, block)[row]
    shift, directions = _scrambled(dimensions, seed)
    gray_code = number ^ (number >> 1)
    used = [bit for bit in range(BITS) if gray_code >> bit & 1]
    return [
        value / 2**BITS for value in (shift ^ np.bitwise_xor.reduce(directions[:, used], axis=1)).tolist()
    ]


@lru_cache(maxsize=8)
def _scrambled(dimensions: int, seed: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The shift of each dimension, and its direction numbers."""
    [generator] = np.random.default_rng(seed).spawn(1)
    shift = generator.integers(2, size=(dimensions, BITS), dtype=np.uint32) @ (1 << np.arange(BITS))
    matrices = np.tril(generator.integers(2, size=(dimensions, BITS, BITS), dtype=np.uint32), -1)
    places = np.arange(BITS)[::-1]
    digits = _directions(dimensions)[:, None, :] >> places[:, None] & 1  # dimension, digit, direction
    return shift, (1 << places) @ ((matrices @ digits + digits) % 2)


def _directions(dimensions: int) -> NDArray[np.int64]:
    rows = [[1] * BITS, *(_extended(polynomial, first) for polynomial, *first in _JOE_KUO)]
    return np.asarray(np.array(rows)[:dimensions] << np.arange(BITS)[::-1])


def _extended(polynomial: int, numbers: list[int]) -> list[int]:
    """Sobol's recurrence."""
    degree = len(numbers)
    while len(numbers) < BITS:
        number = numbers[-degree]
        for back in range(1, degree + 1):
            number ^= (polynomial >> (degree - back) & 1) * (numbers[-back] << back)
        numbers.append(number)
    return numbers


@lru_cache(maxsize=8)
def _block_from_scipy(dimensions: int, seed: int, block: int) -> list[list[float]]:
    """For more dimensions than the table above has."""
    from scipy.stats import qmc

    keyword = "rng" if "rng" in inspect.signature(qmc.Sobol).parameters else "seed"  # renamed in SciPy 1.15
    sequence = qmc.Sobol(dimensions, **{keyword: np.random.default_rng(seed)})
    if block:
        sequence.fast_forward(block * _BLOCK)
    return list(sequence.random(_BLOCK).tolist())
