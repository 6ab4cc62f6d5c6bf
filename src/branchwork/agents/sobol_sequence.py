"""A scrambled Sobol sequence, with the same points as `scipy.stats.qmc.Sobol`.

The direction numbers are those of Joe and Kuo (2008); `joe_kuo.LICENSE` has their notice. They are scrambled
by a random lower triangular matrix and a random shift (Matoušek 1998), drawn in the same order as in SciPy.
"""

import gzip
from functools import lru_cache
from importlib.resources import files
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from branchwork.errors import UserError

BITS = 30
MOST_DIMENSIONS = 21_201

_JOE_KUO = "joe_kuo.txt.gz"
"""A line for each dimension after the first: a primitive polynomial, and the first direction numbers."""


def sobol_point(dimensions: int, seed: int, number: int) -> list[float]:
    """Point `number`, from 0, of the scrambled sequence in the unit cube.

    Raises:
        UserError: There are more than `MOST_DIMENSIONS` dimensions.
    """
    if dimensions > MOST_DIMENSIONS:
        raise UserError(
            f"Sobol points cover at most {MOST_DIMENSIONS:,} parameters, and the space has {dimensions:,}: "
            "use the agent `random`"
        )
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
    with files("branchwork.agents").joinpath(_JOE_KUO).open("rb") as file, gzip.open(file) as lines:
        table = [map(int, line.split()) for line in islice(lines, dimensions)]
    rows = [[1] * BITS, *(_extended(polynomial, first) for polynomial, *first in table)]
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
