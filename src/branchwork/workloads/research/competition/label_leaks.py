"""Whether names or values give the labels away."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa

from branchwork.workloads.research.competition.columns import as_numbers, comparable, evenly_spaced
from branchwork.workloads.research.competition.names import words

_MOST_ROWS = 20_000
_NEARLY_ALL = 0.9
_FEWEST_ROWS = 6


def names_reveal(names: pa.Array, labels: pa.Array) -> bool:
    """Whether the rows' ids or paths spell their labels, or were given out in the order of the labels."""
    texts, truths = _sampled(names), _sampled(labels)
    if len(set(truths)) < 2:
        return False
    letters = [re.sub(r"\d+", "", text) for text in texts]
    in_order = [
        truth for _, truth in sorted(zip(map(_natural, texts), truths, strict=True), key=lambda p: p[0])
    ]
    is_sorted = len(set(texts)) > len(texts) / 2 and _is_sorted(in_order)
    return _spell(texts, truths) or _determines(letters, truths) or is_sorted


def values_reveal(values: pa.Array, labels: pa.Array) -> bool:
    """Whether a column is the labels under another name: copied, coded, one-hot, or their logarithm."""
    texts, truths = _sampled(values), _sampled(labels)
    if len(set(truths)) < 2:
        return False
    ours, theirs = as_numbers(pa.array(texts)), as_numbers(pa.array(truths))
    if ours is not None and theirs is not None:
        with np.errstate(all="ignore"):
            forms = (theirs, np.log(theirs), np.log1p(theirs), np.log10(theirs))
        usual = Counter(truths).most_common(1)[0][0]
        rare = np.array(truths) != usual  # a column of zeros agrees with nearly all of a rare class's labels
        for form in forms:
            close = np.isclose(ours, form, rtol=1e-3)
            if min(close.mean(), close[rare].mean()) >= _NEARLY_ALL:
                return True
    return _determines(truths, texts) or (ours is None and _spell(texts, truths))


def _sampled(cells: pa.Array) -> list[str]:
    return list(comparable(evenly_spaced(cells, _MOST_ROWS)).to_pylist())


def _spell(texts: Sequence[str], labels: Sequence[str]) -> bool:
    """Nearly every text has its own label among its words, and far fewer have another row's."""
    spaced = [f" {' '.join(words(text))} " for text in texts]
    wanted = [f" {' '.join(words(label))} " for label in labels]
    classes = sorted(set(wanted))
    other = dict(zip(classes, classes[1:] + classes[:1], strict=True))
    own = np.mean([label in text for label, text in zip(wanted, spaced, strict=True)])
    others = np.mean([other[label] in text for label, text in zip(wanted, spaced, strict=True)])
    return bool(own >= _NEARLY_ALL and others < own / 2)


def _determines(causes: Sequence[str], effects: Sequence[str]) -> bool:
    """Equal causes always have equal effects, and both repeat enough for that to be no accident."""
    kinds = len(set(causes))
    is_function = len(set(zip(causes, effects, strict=True))) == kinds
    varies = len(effects) - Counter(effects).most_common(1)[0][1] >= _FEWEST_ROWS / 2
    return is_function and varies and len(causes) >= max(_FEWEST_ROWS, 3 * kinds)


def _is_sorted(labels: Sequence[str]) -> bool:
    """Numbers that only rise or only fall, or classes that come in a few long runs."""
    counts = np.array(list(Counter(labels).values()))
    if len(counts) > 2 * _FEWEST_ROWS and (values := as_numbers(pa.array(labels))) is not None:
        steps = np.diff(values)
        if (steps >= 0).all() or (steps <= 0).all():
            return True
    changes = sum(a != b for a, b in pairwise(labels))
    by_chance = len(labels) * (1 - ((counts / len(labels)) ** 2).sum())
    return bool(changes < 2 * len(counts) and changes <= by_chance / 4)


def _natural(text: str) -> list[str]:
    return [part.zfill(30) if part.isdecimal() else part for part in re.split(r"(\d+)", text)]
