"""Expected improvement of one objective, and of the hypervolume of several. Higher is better in each."""

from collections.abc import Callable, Sequence

import numpy as np

from branchwork.agents.gp.normal import expected_excess, log_expected_excess
from branchwork.agents.gp.process import GaussianProcess
from branchwork.agents.scaling import Array

MOST_ON_FRONT = {2: 200, 3: 50, 4: 20}
"""Points of the Pareto front that a hypervolume is measured on, whose cost grows fast with the objectives."""
MOST_ON_LARGER_FRONT = 12
REFERENCE_MARGIN = 0.3
"""How far below the worst values a hypervolume starts, in standard deviations of each objective."""


def log_expected_improvement(
    processes: Sequence[GaussianProcess], to_beat: Array, worst: Array
) -> Callable[[Array], Array]:
    """The function from features to the log of their expected improvement.

    Args:
        processes: One for each objective.
        to_beat: A row of objectives for each feasible point so far. With none, every point is as good.
        worst: The worst value of each objective, from just below which a hypervolume is measured.
    """
    if not len(to_beat):
        return lambda features: np.zeros(len(features))
    if len(processes) == 1:
        return lambda features: log_expected_excess(*processes[0].predict(features), to_beat.max())
    front = _thinned(pareto_front(to_beat), MOST_ON_FRONT.get(len(processes), MOST_ON_LARGER_FRONT))
    lower, upper = undominated_boxes(front, worst - REFERENCE_MARGIN)

    def improvement(features: Array) -> Array:
        gain = expected_volume([process.predict(features) for process in processes], lower, upper)
        return np.log(np.maximum(gain, 1e-300))

    return improvement


def expected_volume(predictions: Sequence[tuple[Array, Array]], lower: Array, upper: Array) -> Array:
    """For each candidate, the volume within the boxes that it is expected to dominate.

    The objectives are independent, so the expected volume in a box is the product of its expected sides.
    The side from l to u is expected to be E[max(Y - l, 0)] - E[max(Y - u, 0)] long (Yang et al. 2019).

    Args:
        predictions: For each objective, the means and the standard deviations of the candidates.
        lower: A row for the lower corner of each box.
        upper: A row for the upper corner of each box, which may be infinite.
    """
    volumes = np.ones((len(lower), len(predictions[0][0])))  # box, candidate
    for (mean, deviation), lows, highs in zip(predictions, lower.T, upper.T, strict=True):
        levels = np.unique(np.hstack([lows, highs, np.inf]))
        excess = np.zeros((len(levels), len(mean)))
        excess[:-1] = deviation * expected_excess((mean - levels[:-1, None]) / deviation)
        volumes *= excess[levels.searchsorted(lows)] - excess[levels.searchsorted(highs)]
    return np.asarray(volumes.sum(axis=0))


def pareto_front(points: Array) -> Array:
    """The distinct rows that no other row dominates, in rising order of the first objective."""
    points = np.unique(points, axis=0)
    return np.asarray(points[(points[None] >= points[:, None]).all(axis=2).sum(axis=1) == 1])


def undominated_boxes(front: Array, reference: Array) -> tuple[Array, Array]:
    """Split the region above `reference` that no row of `front` dominates into boxes that do not overlap.

    Each point in turn cuts its corner out of the boxes that it reaches into. What is left of such a box
    is at most one box for each objective: the part that first exceeds the point in that objective.

    Returns:
        The lower and the upper corners, with a row for each box.
    """
    lower, upper = reference[None], np.full((1, len(reference)), np.inf)
    for point in front[np.argsort(-front[:, 0], kind="stable")]:  # this order makes few boxes
        is_cut = (lower < point).all(axis=1)
        lowers, uppers, low, high = [lower[~is_cut]], [upper[~is_cut]], lower[is_cut], upper[is_cut]
        for objective, level in enumerate(point):
            exceeds = high[:, objective] > level
            lowers.append(low[exceeds])
            lowers[-1][:, objective] = level
            uppers.append(high[exceeds])
            high[exceeds, objective] = level
        lower, upper = np.vstack(lowers), np.vstack(uppers)
    return lower, upper


def _thinned(front: Array, most: int) -> Array:
    """At most `most` rows, evenly spaced, with the first and the last among them."""
    return np.asarray(front[np.unique(np.linspace(0, len(front) - 1, most).round().astype(int))])
