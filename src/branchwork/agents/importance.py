"""Which parameters the scores depend on, and whether there are enough experiments to say so.

The ranks of the scores are fitted by least squares: a polynomial in the rank of each range, a mean for each
choice and, with enough experiments, the products of pairs. A parameter's share is the variance that the fit
loses without it, less what chance would give (omega squared). An F test says whether that loss is clear.
"""

import json
import math
from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy.polynomial.legendre import legvander

from branchwork.agents.scaling import Array
from branchwork.config.space import Choice, Params, Range, Space
from branchwork.ledger.history import History
from branchwork.statistics.distributions import f_tail

FALSE_ALARMS = 0.05
"""How often any parameter is called clear where none matters."""
LEAST_SHARE = 0.01
FEWEST, MOST = 10, 2000
"""Experiments. Of more, an evenly spaced selection is used."""
MOST_DEGREE, MOST_TERMS, SPARE = 6, 200, 5
"""The last is the number of experiments needed beyond the terms of the fit."""


class ParameterImportance(NamedTuple):
    name: str
    share: float
    """Of the variance in the scores' ranks, the part that only this parameter explains: from 0 to 1."""
    clear: bool
    """False if chance could explain that share."""


class Importance(NamedTuple):
    parameters: list[ParameterImportance]
    """The most important first. A parameter that never varied is left out."""
    reason: str | None = None
    """Why the data cannot tell, as a sentence. None if at least one parameter is clear."""


def importance_of(history: History) -> Importance:
    """The importance of a campaign's parameters. Failures are left out.

    A stopped experiment counts with the score that was expected of it, and without one it ranks last.
    """
    space, inherits = history.campaign.space, history.inherits
    ended = [each for each in history.experiments.values() if each.result.status != "failed"]
    ended = [each for each in ended if history.continued.get(each.id) not in history.experiments]
    points, merits, parent_merits = [], [], []
    for each in ended[:: math.ceil(len(ended) / MOST) or 1]:
        if (point := history.in_current_space(each.proposal.params)) is not None:
            parents = each.proposal.parents if inherits else ()
            points.append(point)
            merits.append(-math.inf if (merit := history.expected_merit(each)) is None else merit)
            parent_merits.append(history.experiments[parents[0]].merit if parents else None)
    return rank_parameters(space, points, merits, parent_merits)


def rank_parameters(
    space: Space,
    points: Sequence[Params],
    scores: Sequence[float],
    parent_scores: Sequence[float | None] = (),
) -> Importance:
    """Rank the parameters of `space` by how much `scores` depend on them.

    Args:
        space: The parameters.
        points: The params of each experiment.
        scores: The score of each.
        parent_scores: Where children inherit, the score of each one's parent, or None at a root. What
            those explain is not credited to any parameter.
    """
    count = len(points)
    too_few = Importance([], f"There are too few experiments to tell which parameters matter ({count}).")
    if count < FEWEST:
        return too_few
    if len(set(scores)) == 1:
        return Importance([], "Every experiment has the same score, so no parameter shows an effect.")
    terms = {name: own for name in space if (own := _terms(space[name], name, points)).size}
    if not terms:
        return Importance([], "No parameter has had more than one value.")
    known = _parent_terms(scores, parent_scores)
    blocks = _affordable(space, terms, count, known.shape[1])
    if known.shape[1] + sum(block.shape[1] for block in blocks.values()) + SPARE > count:
        return too_few
    found = sorted(_tested(_ranks(scores), known, blocks), key=lambda each: -each.share)
    if any(each.clear for each in found):
        return Importance(found)
    return Importance(found, f"In these {count:,} experiments, no parameter's effect is clear of chance.")


_Blocks = dict[tuple[str, ...], Array]
"""Columns of the fit, by the parameters that they involve."""


def _tested(target: Array, known: Array, blocks: _Blocks) -> list[ParameterImportance]:
    owners = [()] * known.shape[1] + [key for key, block in blocks.items() for _ in block.T]
    # The triangular factor gives every fit the residuals that the full table would, at less cost.
    table = np.asarray(np.linalg.qr(np.column_stack([known, *blocks.values(), target]), mode="r"))

    def fit(columns: list[bool]) -> tuple[float, int]:
        design = table[:, :-1][:, columns]
        weights, _, rank, _ = np.linalg.lstsq(design, table[:, -1], rcond=1e-9)
        return float(np.sum((table[:, -1] - design @ weights) ** 2)), int(rank)

    (unexplained, rank), (total, _) = fit([True] * len(owners)), fit([not key for key in owners])
    noise = max(unexplained / (len(target) - rank), 1e-12)
    names, found = [key[0] for key in blocks if len(key) == 1], []
    for name in names:
        without, lower_rank = fit([name not in key for key in owners])
        loss, freedom = without - unexplained, rank - lower_rank
        share = min(max((loss - freedom * noise) / (total + noise), 0.0), 1.0)
        chance = f_tail(freedom, len(target) - rank, loss / freedom / noise) if freedom else 1.0
        clear = bool(chance < FALSE_ALARMS / len(names) and share >= LEAST_SHARE)
        found.append(ParameterImportance(name, share, clear))
    return found


def _affordable(space: Space, terms: dict[str, Array], count: int, known: int) -> _Blocks:
    """The richest fit that `count` experiments can support."""

    def up_to(degree: int) -> _Blocks:
        return {(n,): own if isinstance(space[n], Choice) else own[:, :degree] for n, own in terms.items()}

    def width(blocks: _Blocks) -> int:
        return known + sum(block.shape[1] for block in blocks.values())

    room, linear = min(count / 3, MOST_TERMS), up_to(1)
    pairs: _Blocks = {}
    if width(up_to(2)) + sum(a.shape[1] * b.shape[1] for a, b in combinations(linear.values(), 2)) <= room:
        for (one, a), (other, b) in combinations(linear.items(), 2):
            pairs[one + other] = (a[:, :, None] * b[:, None, :]).reshape(count, -1)
    for degree in range(MOST_DEGREE, 1, -1):
        if width(blocks := up_to(degree) | pairs) <= (room if degree > 2 else count - 2 * SPARE + 1):
            return blocks
    return linear


def _terms(axis: Range | Choice, name: str, points: Sequence[Params]) -> Array:
    """Centred where the parameter is active and 0 elsewhere, so that its condition keeps its own effect."""
    used = np.array([name in x for x in points])
    values = [
        json.dumps(x[name], sort_keys=True) if isinstance(axis, Choice) else x[name]
        for x in points
        if name in x
    ]
    if len(set(values)) < 2:
        return np.empty(0)
    levels, index = np.unique(np.array(values), return_inverse=True)
    if isinstance(axis, Choice):
        own = np.equal.outer(index, np.arange(1, len(levels))).astype(float)
    else:
        own = legvander(_ranks(index.tolist()), min(len(levels) - 1, MOST_DEGREE))[:, 1:]
    terms = np.zeros((len(points), own.shape[1]))
    terms[used] = own - own.mean(axis=0)
    return terms


def _parent_terms(scores: Sequence[float], parent_scores: Sequence[float | None]) -> Array:
    """A constant; and where there are children, a parabola in the rank of the parent's score."""
    constant = np.ones((len(scores), 1))
    if all(score is None for score in parent_scores):
        return constant
    parents = np.array(parent_scores, dtype=float)
    ranks = 2 * np.searchsorted(np.sort(scores), parents) / len(scores) - 1
    return np.hstack([constant, legvander(ranks, 2) * ~np.isnan(parents)[:, None]])


def _ranks(values: Sequence[float]) -> Array:
    """From -1 to 1. Equal values share their mean rank."""
    _, index, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray((2 * np.cumsum(counts) - counts)[index] / len(values) - 1)
