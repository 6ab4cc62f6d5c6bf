"""The methods that divide rows into train, val and test, keeping each group whole."""

import hashlib
import math
import random
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from fractions import Fraction
from itertools import accumulate, chain
from operator import attrgetter

from branchwork.data.items import EncodedItem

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


def by_shuffle(rows: Sequence[EncodedItem], shares: Shares, seed: int) -> list[list[EncodedItem]]:
    """Shuffle the groups, and cut between them as near to the counts as they allow."""
    groups = _gather(rows, attrgetter("group"))
    random.Random(seed).shuffle(groups)
    return _cut(groups, split_counts(len(rows), shares))


def by_class(rows: Sequence[EncodedItem], shares: Shares, seed: int) -> list[list[EncodedItem]]:
    """Shuffle and cut each class by itself. A group counts as the class that most of its rows have.

    A class gets the floors of its shares. Its leftover rows go to the splits that are furthest
    from their totals, so that rounding many small classes does not favour one split.
    """
    rng, groups = random.Random(seed), _gather(rows, attrgetter("group"))
    rng.shuffle(groups)
    classes: dict[Hashable, list[list[EncodedItem]]] = defaultdict(list)
    for group in groups:
        classes[Counter(row.key for row in group).most_common(1)[0][0]].append(group)
    sizes = [sum(map(len, members)) for members in classes.values()]
    missing = [
        total - sum(math.floor(size * share) for size in sizes)
        for total, share in zip(split_counts(len(rows), shares), shares, strict=True)
    ]
    parts: list[list[EncodedItem]] = [[], [], []]
    for size, members in zip(sizes, classes.values(), strict=True):
        floors = [math.floor(size * share) for share in shares]
        rounded_down = [i for i in range(3) if floors[i] < size * shares[i]]
        topped_up = sorted(rounded_down, key=missing.__getitem__, reverse=True)[: size - sum(floors)]
        for i, taken in enumerate(_cut(members, [floors[i] + (i in topped_up) for i in range(3)])):
            parts[i] += taken
            missing[i] -= len(taken) - floors[i]
    for part in parts:
        rng.shuffle(part)
    return parts


def by_order(rows: Sequence[EncodedItem], shares: Shares, seed: int) -> list[list[EncodedItem]]:
    """Put the earliest rows in train and the latest in test. Rows with equal values stay together.

    A group stands where its latest row does, so train holds nothing later than val's last row.
    """
    ordered = sorted(rows, key=attrgetter("key"))
    latest = {row.group: row.key for row in ordered}
    ordered.sort(key=lambda row: latest[row.group])
    return _cut(_gather(ordered, lambda row: latest[row.group]), split_counts(len(rows), shares))


def by_hash(rows: Sequence[EncodedItem], shares: Shares, seed: int) -> list[list[EncodedItem]]:
    """Place and order each row by its own hash, so that no other row can move it."""
    salt = f"{seed}:".encode()

    def position(row: EncodedItem) -> int:
        return int.from_bytes(hashlib.sha256(salt + row.group).digest()[:8])

    bounds = [math.ceil(share * 2**64) for share in accumulate(shares)]
    parts: list[list[EncodedItem]] = [[], [], []]
    for place, _, row in sorted((position(row), row.identity, row) for row in rows):
        parts[bisect_right(bounds, place)].append(row)
    return parts


def _gather(rows: Iterable[EncodedItem], key: Callable[[EncodedItem], Hashable]) -> list[list[EncodedItem]]:
    members: dict[Hashable, list[EncodedItem]] = defaultdict(list)
    for row in rows:
        members[key(row)].append(row)
    return list(members.values())


def _cut(groups: Sequence[Sequence[EncodedItem]], counts: Sequence[int]) -> list[list[EncodedItem]]:
    """Cut between the groups as near to the counts as they allow, with a group for each split if they can."""
    edges = [0, *accumulate(map(len, groups))]
    first, second = _nearest(edges, counts[0]), _nearest(edges, counts[0] + counts[1])
    if all(counts) and len(groups) >= 3:
        first = min(max(first, 1), len(groups) - 2)
        second = min(max(second, first + 1), len(groups) - 1)
    elif all(counts[:2]) and not counts[2] and len(groups) >= 2:
        first = min(max(first, 1), len(groups) - 1)
    parts = groups[:first], groups[first:second], groups[second:]
    return [list(chain.from_iterable(part)) for part in parts]


def _nearest(edges: list[int], target: int) -> int:
    above = bisect_left(edges, target)
    return min(max(above - 1, 0), above, key=lambda index: abs(edges[index] - target))
