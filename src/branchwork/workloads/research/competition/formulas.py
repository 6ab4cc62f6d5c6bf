"""The formulas of the usual metrics.

Each takes the labels `y` and the predictions `p`, and does its slow work, such as sorting, once. It returns a
function that gives the metric over the rows whose weight `w` is 1 and not 0, or NaN where it is undefined.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from branchwork.workloads.research.competition.cells import Floats

Array = NDArray[Any]
OverRows = Callable[[Floats], float]
Formula = Callable[[Array, Array], OverRows]

_CLIP = 1e-15


def mean_of(loss: Callable[[Array, Array], Array], power: float = 1) -> Formula:
    """The mean of a value that each row has, raised to `power`."""

    def formula(y: Array, p: Array) -> OverRows:
        losses = np.asarray(loss(y, p), float)
        return lambda w: _mean(losses, w) ** power

    return formula


def symmetric_percentage(y: Array, p: Array) -> Array:
    sizes: Array = abs(y) + abs(p)
    return np.asarray(200 * abs(y - p) / np.where(sizes == 0, 1, sizes))


def binary_log_loss(y: Array, p: Array) -> Array:
    return np.asarray(-np.log(np.clip(np.where(y == 1, p, 1 - p), _CLIP, 1 - _CLIP)))


def class_log_loss(y: Array, p: Array) -> Array:
    """For a column to each class. As on Kaggle, a row is divided by its sum, and then clipped."""
    return np.asarray(-np.log(np.clip((y * p).sum(axis=1) / p.sum(axis=1), _CLIP, 1 - _CLIP)))


def precision_at(k: int) -> Callable[[Array, Array], Array]:
    """Each row's average precision, where both cells list labels with spaces between them."""

    def of_row(labels: str, guesses: str) -> float:
        wanted, total = set(labels.split()), 0.0
        found: set[str] = set()
        for place, guess in enumerate(guesses.split()[:k], 1):
            if guess in wanted and guess not in found:
                found.add(guess)
                total += len(found) / place
        return total / min(len(wanted), k) if wanted else 0.0

    return np.frompyfunc(of_row, 2, 1)


def f1_of_lists(y: Array, p: Array) -> Array:
    pairs = ((set(labels.split()), set(guesses.split())) for labels, guesses in zip(y, p, strict=True))
    return np.array([2 * len(a & b) / max(len(a) + len(b), 1) for a, b in pairs])


def r2(y: Array, p: Array) -> OverRows:
    squares = (y - p) ** 2
    return lambda w: 1 - _ratio(_mean(squares, w), _covariance(y, y, w))


def pearson(y: Array, p: Array) -> OverRows:
    return lambda w: _correlation(y, p, w)


def spearman(y: Array, p: Array) -> OverRows:
    true, predicted = _ranks(y), _ranks(p)
    return lambda w: _correlation(true(w), predicted(w), w)


def gini(y: Array, p: Array) -> OverRows:
    """Normalized, so that the labels' own order gives 1. Tied predictions share their rank."""
    true, predicted = _ranks(y), _ranks(p)
    return lambda w: _ratio(_covariance(y, predicted(w), w), _covariance(y, true(w), w))


def auc(y: Array, p: Array) -> OverRows:
    counts = _counts_by_level(y, p)

    def over(w: Floats) -> float:
        positives, negatives = counts(w)
        return _ratio(positives @ (negatives.cumsum() - negatives / 2), positives.sum() * negatives.sum())

    return over


def average_precision(y: Array, p: Array) -> OverRows:
    counts = _counts_by_level(y, -p)

    def over(w: Floats) -> float:
        positives, negatives = counts(w)
        precision = positives.cumsum() / np.maximum((positives + negatives).cumsum(), 1)
        return _ratio(positives @ precision, positives.sum())

    return over


def quadratic_kappa(y: Array, p: Array) -> OverRows:
    squares = (y - p) ** 2.0

    def over(w: Floats) -> float:
        by_chance = _covariance(y, y, w) + _covariance(p, p, w) + (_mean(y, w) - _mean(p, w)) ** 2
        return 1 - _ratio(_mean(squares, w), by_chance)

    return over


def from_counts(function: Callable[[Floats, Floats, Floats], float]) -> Formula:
    """A metric of three counts for each class: its correct predictions, its rows, and its predictions."""

    def formula(y: Array, p: Array) -> OverRows:
        size, correct = max(y.max(), p.max(), 1) + 1, y == p
        return lambda w: function(
            *(
                np.bincount(codes, each, size).astype(float)
                for codes, each in [(y, w * correct), (y, w), (p, w)]
            )
        )

    return formula


def balanced_accuracy(hits: Floats, true: Floats, predicted: Floats) -> float:
    return float((hits[true > 0] / true[true > 0]).mean())


def f1_binary(hits: Floats, true: Floats, predicted: Floats) -> float:
    return float(2 * hits[1] / max(true[1] + predicted[1], 1))


def f1_macro(hits: Floats, true: Floats, predicted: Floats) -> float:
    both = true + predicted
    return float((2 * hits[both > 0] / both[both > 0]).mean())


def f1_weighted(hits: Floats, true: Floats, predicted: Floats) -> float:
    return _mean(2 * hits / np.maximum(true + predicted, 1), true)


def matthews(hits: Floats, true: Floats, predicted: Floats) -> float:
    n = true.sum()
    spread = np.sqrt((n**2 - true @ true) * (n**2 - predicted @ predicted))
    return float((n * hits.sum() - true @ predicted) / spread) if spread else 0.0


def _mean(values: Array, w: Floats) -> float:
    return float(values @ w / w.sum())


def _ratio(above: float, below: float) -> float:
    return float(above / below) if below else np.nan


def _covariance(a: Array, b: Array, w: Floats) -> float:
    kept = w.argmax()  # measured from a row that counts, a constant is exactly 0
    a, b = a - a[kept], b - b[kept]
    return _mean((a - _mean(a, w)) * (b - _mean(b, w)), w)


def _correlation(y: Array, p: Array, w: Floats) -> float:
    """Constant predictions get 0."""
    spread = _covariance(p, p, w)
    return _ratio(_covariance(y, p, w), (_covariance(y, y, w) * spread) ** 0.5) if spread else 0.0


def _ranks(values: Array) -> Callable[[Floats], Array]:
    levels = np.unique(values, return_inverse=True)[1]

    def among(w: Floats) -> Array:
        counts = np.bincount(levels, w)
        return np.asarray((counts.cumsum() - counts / 2)[levels])

    return among


def _counts_by_level(y: Array, p: Array) -> Callable[[Floats], Array]:
    """The numbers of positive and of negative rows at each distinct prediction, from the lowest up."""
    values, levels = np.unique(p, return_inverse=True)
    cells = levels + len(values) * (y == 0)
    return lambda w: np.bincount(cells, w, 2 * len(values)).reshape(2, -1)
