"""Expected improvements against quadrature and Monte Carlo."""

import numpy as np
import pytest
from scipy.integrate import quad
from scipy.stats import norm

from branchwork.agents.gp.improvement import expected_volume, pareto_front, undominated_boxes
from branchwork.agents.gp.normal import log_expected_excess


def on_a_sphere(count, objectives, generator):
    """No point dominates another, and rounding gives them coordinates in common."""
    points = np.abs(generator.standard_normal((count, objectives)))
    return pareto_front((points / np.linalg.norm(points, axis=1, keepdims=True)).round(1))


def is_dominated(points, front):
    return (points[:, None] <= front).all(axis=2).any(axis=1)


@pytest.mark.parametrize("z", [5, 0, -0.999, -1.001, -8, -29.99, -30.01, -60, -9e3, -2e4, -1e7])
def test_the_log_of_the_expected_excess_is_exact_far_into_the_tail(z):
    scale = max(1, -z)  # of the excess, so that the integrand is about 1 wide
    integral, _ = quad(lambda t: t * np.exp(z * t / scale - (t / scale) ** 2 / 2), 0, 60)
    [found] = log_expected_excess(np.array([3.0 * z + 1]), np.array([3.0]), 1.0)
    assert found == pytest.approx(np.log(3 * integral / scale**2) + norm.logpdf(z), rel=1e-14, abs=1e-6)


def test_the_front_drops_repeats_and_points_that_only_tie_in_one_objective():
    points = np.array([[2.0, 1], [1, 3], [2, 0], [1, 3], [0, 0], [0, 3]])
    assert pareto_front(points).tolist() == [[1, 3], [2, 1]]


@pytest.mark.parametrize("objectives", [2, 3, 4, 6])
def test_each_point_that_is_not_dominated_lies_in_exactly_one_box(objectives):
    generator = np.random.default_rng(objectives)
    front = on_a_sphere(12, objectives, generator)
    lower, upper = undominated_boxes(front, np.full(objectives, -0.5))
    points = generator.uniform(-0.6, 1.1, (4000, objectives))
    holding = ((lower < points[:, None]) & (points[:, None] <= upper)).all(axis=2).sum(axis=1)
    assert holding.tolist() == ((points > -0.5).all(axis=1) & ~is_dominated(points, front)).tolist()


@pytest.mark.parametrize("objectives", [2, 3, 5])
def test_the_expected_volume_is_the_mean_gain_in_hypervolume(objectives):
    generator = np.random.default_rng(objectives)
    front, reference = on_a_sphere(6, objectives, generator), np.full(objectives, -0.2)
    mean, deviation = generator.uniform(0.2, 0.8, objectives), generator.uniform(0.1, 0.5, objectives)
    sides = np.maximum(generator.normal(mean, deviation, (200_000, objectives)) - reference, 0)
    gains = sides.prod(axis=1) * ~is_dominated(reference + sides * generator.random(sides.shape), front)
    predictions = list(zip(mean[:, None], deviation[:, None], strict=True))
    [found] = expected_volume(predictions, *undominated_boxes(front, reference))
    assert found == pytest.approx(gains.mean(), abs=4 * gains.std() / len(gains) ** 0.5)
