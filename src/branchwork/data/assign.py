"""The two methods that deal rows into train, val and test, keeping each group whole."""

import hashlib
import math
import random
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Sequence
from fractions import Fraction
from itertools import accumulate, chain

from branchwork.data.items import Row

Shares = tuple[Fraction, Fraction, Fraction]


def split_counts(total: int, shares: Shares) -> list[int]:
    """The floors of the shares, with the leftover going to the largest remainders.

    Remainders are compared as floats because SkillOpt compares them so, and its published splits
    must come out the same: 32 items at 2:1:7 give 7, 3, 22, as 6.4 - 6 > 22.4 - 22.
    """
    exact = [total * share for share in shares]
    counts = [math.floor(amount) for amount in exact]
    claims = sorted(range(3), key=lambda i: (counts[i] - float(exact[i]), -shares[i]))
    for i in claims[: total - sum(counts)]:
        counts[i] += 1
    return counts


def by_shuffle(rows: Sequence[Row], shares: Shares, seed: int) -> list[list[Row]]:
    """Shuffle the groups, and cut between them as near to the counts as they allow."""
    members: dict[bytes, list[Row]] = defaultdict(list)
    for row in rows:
        members[row.group].append(row)
    groups = list(members.values())
    random.Random(seed).shuffle(groups)

    counts = split_counts(len(rows), shares)
    edges = [0, *accumulate(map(len, groups))]
    first, second = _nearest(edges, counts[0]), _nearest(edges, counts[0] + counts[1])
    if all(counts) and len(groups) >= 3:  # a large group must not squeeze a split out
        first = min(max(first, 1), len(groups) - 2)
        second = min(max(second, first + 1), len(groups) - 1)
    parts = groups[:first], groups[first:second], groups[second:]
    return [list(chain.from_iterable(part)) for part in parts]


def by_hash(rows: Sequence[Row], shares: Shares, seed: int) -> list[list[Row]]:
    """Place and order each row by its own hash, so that no other row can move it."""
    salt = f"{seed}:".encode()

    def position(row: Row) -> int:
        return int.from_bytes(hashlib.sha256(salt + row.group).digest()[:8])

    bounds = [math.ceil(share * 2**64) for share in accumulate(shares)]
    parts: list[list[Row]] = [[], [], []]
    for place, _, row in sorted((position(row), row.identity, row) for row in rows):
        parts[bisect_right(bounds, place)].append(row)
    return parts


def _nearest(edges: list[int], target: int) -> int:
    above = bisect_left(edges, target)
    return min(max(above - 1, 0), above, key=lambda index: abs(edges[index] - target))
