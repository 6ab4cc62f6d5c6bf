"""Models of earlier campaigns, which predict how good a point of the current space is.

There is one model for each campaign, as in Feurer et al. (2018), "Practical transfer learning for Bayesian
optimization". The first points are a greedy portfolio of the campaigns' best. After that, the predictions are
linear terms in the current campaign's Gaussian process, which infers their weights from its own scores.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from branchwork.agents.earlier import Earlier
from branchwork.agents.gp.encoding import Encoding
from branchwork.agents.gp.overlap import Cells, Overlap, is_number
from branchwork.agents.gp.process import GaussianProcess, fit_by_rprop
from branchwork.agents.scaling import Array, above_worst, bounded
from branchwork.config.space import Choice, Params, Range, Space, active

BEST, OTHERS = 30, 50
"""A campaign's model knows this many of its best points, and this many spread over the other ranks."""
FAVOURITES = 8
"""The most points of one campaign that the portfolio chooses from."""
TOP = 3.0
"""The prediction for a campaign's best score, where its worst has 0. That gives about unit variance."""
TRUST = 0.7
"""The sum of the campaigns' weights that is expected before there is any score."""
COMMON_SPREAD, OWN_SPREAD = 0.7, 1.0
"""Prior standard deviations of that sum: from a factor that all weights share, and from each on its own."""


class EarlierModels:
    """A Gaussian process for each earlier campaign that says something about the current space.

    One says nothing if all its outcomes were the same, or if it shares no parameter with that space.
    """

    def __init__(self, encoding: Encoding, earlier: Sequence[Earlier]) -> None:
        self._encoding, self._cells = encoding, Cells(encoding)
        self._all_names = [campaign.name for campaign in earlier]
        self._names: list[str] = []
        self._models: list[tuple[Overlap, GaussianProcess]] = []
        self._favourites: list[Params] = []
        for campaign in earlier:
            self._add(campaign)

    def __len__(self) -> int:
        return len(self._models)

    def predictions(self, positions: Array) -> Array:
        """A row for each campaign and a column for each position, from about 0 to `TOP`."""
        cells = self._cells.of(positions)
        rows = [process.mean(overlap.features_at(cells)) for overlap, process in self._models]
        return np.array(rows).reshape(len(self), len(positions))

    def disagree_with(self, positions: Array, targets: Array) -> bool:
        """Whether the campaigns' mean prediction falls as the `targets` at these positions rise."""
        return bool((targets - targets.mean()) @ self.predictions(positions).mean(axis=0) < 0)

    def agreements(self, positions: Array, targets: Array) -> dict[str, float]:
        """By name, the correlation of each campaign's predictions with `targets`, unless they are level."""
        pairs = zip(self._names, self.predictions(positions), strict=True)
        return {name: float(np.corrcoef(row, targets)[0, 1]) for name, row in pairs if np.ptp(row) > 1e-9}

    def portfolio(self, tried: Array, fixed: Params, generator: np.random.Generator) -> Iterator[Params]:
        """The campaigns' best points, by how much each would add to the `tried` positions.

        A point adds what the campaigns expect it to gain over the best of those, and a little for being far
        from them. Parameters that a campaign did not have are drawn at random.
        """
        encoding, space = self._encoding, self._encoding.space
        drawn = generator.random((len(self._favourites), len(space))).tolist()
        points = [
            {name: axis.from_unit(unit) for (name, axis), unit in zip(space.items(), units, strict=True)}
            | favourite
            | fixed
            for favourite, units in zip(self._favourites, drawn, strict=True)
        ]
        positions = encoding.positions(points)
        # Points that are nearly as good as a campaign's best are level, so that the best itself comes first.
        expected = self.predictions(positions).clip(0, 0.98 * TOP)
        reached = self.predictions(tried).max(axis=1, initial=0, keepdims=True)
        offsets = encoding.features(positions, [None])[:, None] - encoding.features(tried, [None])
        distances = np.sqrt((offsets**2).mean(axis=2)).min(axis=1, initial=1)
        values = (np.maximum(expected - reached, 0) + 0.1 * distances * expected).sum(axis=0)
        return (active(space, points[index]) for index in np.argsort(-values, kind="stable"))

    def terms(self, positions: Array, centre: Array) -> tuple[Array, Array]:
        """What the campaigns add to a model of the current scores at each position.

        Args:
            positions: A row each.
            centre: A column with the prediction of each campaign at which its term is 0.

        Returns:
            The prior mean, and columns whose coefficients have a standard normal prior.
        """
        shifts = self.predictions(positions) - centre
        common = shifts.mean(axis=0)
        return TRUST * common, np.vstack(
            [COMMON_SPREAD * common, OWN_SPREAD / math.sqrt(len(self)) * shifts]
        ).T

    def weights(self, coefficients: Array | None) -> dict[str, float]:
        """By name, the factor on each campaign's prediction, given the coefficients of `terms`, if any."""
        weights = dict.fromkeys(self._all_names, 0.0)
        common, *own = np.zeros(len(self) + 1) if coefficients is None else coefficients
        for name, each in zip(self._names, own, strict=True):
            shared = (TRUST + COMMON_SPREAD * common) / len(self)
            weights[name] += float(shared + OWN_SPREAD / math.sqrt(len(self)) * each)
        return weights

    def _add(self, campaign: Earlier) -> None:
        merits = np.array(campaign.merits, dtype=float)
        merits = np.where(np.isfinite(merits), bounded(merits), -np.inf)
        space = self._encoding.space
        if len(np.unique(merits)) < 2 or not campaign.space.keys() & space.keys():
            return
        kept = _shortlist(merits)
        points, targets = [campaign.points[index] for index in kept], above_worst(merits[kept])
        overlap = Overlap(self._cells, campaign.space, points)
        if not overlap.is_informative:
            return
        targets *= TOP / targets.max()
        fit = fit_by_rprop(overlap.features, targets)
        self._models.append((overlap, GaussianProcess(overlap.features, targets, fit)))
        self._names.append(campaign.name)
        count = min(FAVOURITES, math.ceil(len(points) / 3), int(np.count_nonzero(targets)))
        self._favourites += [_moved_into(space, x) for x in points[:count]]


def _shortlist(merits: Array) -> list[int]:
    """The indices of the points that a model is fitted to, best first."""
    order = np.argsort(-merits, kind="stable")
    rest = order[BEST:]
    return [*order[:BEST], *rest[np.linspace(0, len(rest) - 1, min(OTHERS, len(rest))).astype(int)]]


def _moved_into(space: Space, x: Params) -> Params:
    """The nearest values that `space` has, without those for which there is none."""
    moved: Params = {}
    for name in [name for name in space if name in x]:
        axis, value = space[name], x[name]
        if axis.contains(value):
            moved[name] = axis.check(value)
        elif is_number(value) and isinstance(axis, Range):
            moved[name] = axis.from_unit(axis.to_unit(min(max(value, axis.low), axis.high)))
        elif (
            is_number(value) and isinstance(axis, Choice) and (numbers := [*filter(is_number, axis.choices)])
        ):
            moved[name] = numbers[np.abs(np.array(numbers, dtype=float) - value).argmin()]
    return moved
