"""The Gaussian process against the textbook's formulas, written out slowly."""

import numpy as np
import pytest
from scipy.optimize import approx_fprime
from scipy.spatial.distance import cdist
from scipy.stats import multivariate_normal

from branchwork.agents.gp.process import (
    GaussianProcess,
    Hyperparameters,
    fit_by_lbfgs,
    fit_by_rprop,
    log_likelihood,
)

GIVEN = Hyperparameters(np.array([0.3, 0.8, 2.0]), signal=1.7, noise=0.02, mean=0.4)


def kernel(ours, theirs, given=GIVEN):
    d = cdist(ours / given.lengthscales, theirs / given.lengthscales)
    return given.signal * (1 + 5**0.5 * d + 5 * d**2 / 3) * np.exp(-(5**0.5) * d)


def drawn(count, given=GIVEN):
    """Observations of a function from the prior, and their covariance."""
    generator = np.random.default_rng(count)
    features = generator.random((count, 3))
    covariance = kernel(features, features, given) + given.noise * np.eye(count)
    return (
        features,
        given.mean + np.linalg.cholesky(covariance) @ generator.standard_normal(count),
        covariance,
    )


@pytest.mark.parametrize("count", [1, 7, 33, 101])
def test_predictions_are_those_of_the_conditional_normal(count):
    features, targets, covariance = drawn(count)
    new = np.vstack([np.random.default_rng(0).random((150, 3)), features])
    between = kernel(new, features)
    weights = np.linalg.solve(covariance, between.T).T
    process = GaussianProcess(features, targets, GIVEN)
    mean, deviation = process.predict(new)
    assert mean == pytest.approx(GIVEN.mean + weights @ (targets - GIVEN.mean), abs=1e-9)
    assert deviation**2 == pytest.approx(GIVEN.signal - (weights * between).sum(axis=1), abs=1e-9)
    assert process.fitted == pytest.approx(mean[150:], abs=1e-9)


@pytest.mark.parametrize("count", [2, 40])
def test_the_likelihood_is_a_normal_density_and_its_gradient_matches_finite_differences(count):
    features, targets, covariance = drawn(count)

    def at(logs):
        given = Hyperparameters(np.exp(logs[:3]), *np.exp(logs[3:5]), logs[5])
        return log_likelihood(features, targets, given)[0]

    value, gradient = log_likelihood(features, targets, GIVEN)
    assert value == pytest.approx(multivariate_normal(np.full(count, GIVEN.mean), covariance).logpdf(targets))
    logs = np.append(np.log([*GIVEN.lengthscales, GIVEN.signal, GIVEN.noise]), GIVEN.mean)
    assert gradient == pytest.approx(approx_fprime(logs, at, 1e-6), abs=1e-4)


@pytest.mark.parametrize("fit", [fit_by_rprop, fit_by_lbfgs])
def test_a_fit_recovers_the_hyperparameters_behind_the_data(fit):
    truth = GIVEN._replace(mean=0.0)
    found = fit(*drawn(300, truth)[:2])
    assert np.log(found.lengthscales / truth.lengthscales) == pytest.approx(0, abs=np.log(2))
    assert found.noise == pytest.approx(truth.noise, rel=0.3)


def test_believing_a_point_keeps_the_mean_and_removes_the_doubt_there():
    process, points = GaussianProcess(*drawn(7)[:2], GIVEN), np.random.default_rng(0).random((20, 3))
    (mean, before), (same, after) = process.predict(points), process.believing(points[:2]).predict(points)
    assert same == pytest.approx(mean)
    assert after[:2].max() < GIVEN.noise**0.5 < before[:2].min()


def test_repeated_points_without_noise_still_give_a_model():
    features = np.repeat(np.eye(3), 5, axis=0)
    process = GaussianProcess(features, features[:, 0], GIVEN._replace(noise=0.0))
    assert process.predict(np.eye(3))[0] == pytest.approx([1, 0, 0], abs=1e-4)
