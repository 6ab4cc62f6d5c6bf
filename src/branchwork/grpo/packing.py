"""Laying conversations out in rows, so that a beginning which several of them share is computed once.

In sorted order, a conversation shares no more with any earlier one than with the one just before it. So
a row holds only what each conversation adds, and a mask shows every token its own conversation alone.
"""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from branchwork.grpo.chat import Span, length


class PackedPosition(NamedTuple):
    """Where a conversation lies in a packed batch."""

    row: int
    columns: NDArray[np.int64]
    """The column of each of its tokens."""
    shared: int
    """How many of its first tokens an earlier conversation put there."""


class Packed(NamedTuple):
    rows: list[list[Span]]
    places: list[PackedPosition]

    def visible(self) -> NDArray[np.bool_]:
        """Which tokens each token attends to: [row, query, key]. Padding attends to itself."""
        width = max(int(place.columns.max()) for place in self.places) + 1
        mask = np.tile(np.eye(width, dtype=bool), (len(self.rows), 1, 1))
        for row, columns, shared in self.places:
            if added := len(columns) - shared:
                own = slice(columns[shared], columns[shared] + added)
                mask[row, own, own] = np.tri(added, dtype=bool)
                mask[row, own][:, columns[:shared]] = True
        return mask


def one_to_a_row(conversations: Sequence[Sequence[Span]]) -> Packed:
    """The plain layout, which needs no mask but the causal one."""
    places = [PackedPosition(row, np.arange(length(spans)), 0) for row, spans in enumerate(conversations)]
    return Packed([list(spans) for spans in conversations], places)


def pack(conversations: Sequence[Sequence[Span]], width: int) -> Packed:
    """Rows of like length, of about `width` tokens at most."""
    pictures: dict[Span, int] = {}
    keys = [_key(spans, pictures) for spans in conversations]
    order = sorted(range(len(keys)), key=keys.__getitem__)
    common = [0, *(common_length(keys[a], keys[b]) for a, b in pairwise(order))]
    added = [len(keys[one]) - shared for one, shared in zip(order, common, strict=True)]
    even_width = sum(added) / math.ceil(sum(added) / width)

    rows: list[list[Span]] = []
    places: dict[int, PackedPosition] = {}
    columns, used = np.zeros(0, np.int64), 0
    for one, shared, new, total in zip(order, common, added, accumulate(added), strict=True):
        if not rows or (new and total - new / 2 > len(rows) * even_width):
            rows.append([])
            shared, used = 0, 0
        end = used + len(keys[one]) - shared
        columns, used = np.concatenate([columns[:shared], np.arange(used, end)]), end
        rows[-1] += without_first(conversations[one], shared)
        places[one] = PackedPosition(len(rows) - 1, columns, shared)
    return Packed(rows, [places[one] for one in range(len(keys))])


def common_length(first: Sequence[int], second: Sequence[int]) -> int:
    """How many of their first tokens are the same."""
    differences = (place for place, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, min(len(first), len(second)))


def without_first(spans: Sequence[Span], count: int) -> list[Span]:
    """The spans that are left after so many tokens."""
    left = []
    for span in spans:
        if count < len(span.tokens):
            left.append(Span(span.tokens[count:], span.picture) if count > 0 else span)
        count -= len(span.tokens)
    return left


def _key(spans: Sequence[Span], pictures: dict[Span, int]) -> list[int]:
    """A span with a picture counts as one negative token, repeated, so it is shared whole or not at all."""
    key: list[int] = []
    for span in spans:
        if span.picture is None:
            key += span.tokens
        else:
            key += [pictures.setdefault(span, -1 - len(pictures))] * len(span.tokens)
    return key
