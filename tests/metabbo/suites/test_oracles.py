"""Each suite beside an independent implementation, at random points."""

import itertools

import cocoex
import ioh
import numpy as np
import pytest
import torch
from pymoo.problems import get_problem
from scipy import stats

from branchwork.metabbo import bbob, problem


def random_points(one, count=8, seed=0):
    low, high = np.array(one.bounds).T
    return np.random.default_rng(seed).uniform(low, high, (count, len(low)))


def coco(suite, function, instance, dim):
    """The suite goes with the problem, which does not outlive it."""
    holder = cocoex.Suite(
        suite, f"instances: {instance}", f"dimensions: {dim} function_indices: {function % 100}"
    )
    return holder[0], holder


@pytest.mark.parametrize("function", range(1, 25))
def test_large_scale_functions_equal_cocos_inside_and_outside_the_bounds(function):
    for instance, dim in [(1, 20), (2, 80), (1, 640) if function % 6 == 4 else (3, 160)]:
        ours, (theirs, _) = (
            problem("bbob-largescale", function, instance, dim),
            coco("bbob-largescale", function, instance, dim),
        )
        points = random_points(ours, 4) * np.array([[1], [1], [0.1], [1.5]])

        np.testing.assert_allclose(ours(torch.tensor(points)), [theirs(x) for x in points], rtol=1e-8)


@pytest.mark.parametrize("function", range(101, 131))
def test_noise_has_the_distribution_of_cocos(function):
    ours, (theirs, _) = problem("bbob-noisy", function, 2, 5), coco("bbob-noisy", function, 2, 5)
    point = random_points(ours, 1)[0]
    samples = (
        ours(torch.tensor(point).expand(2000, 5)).numpy(),
        np.array([theirs(point) for _ in range(2000)]),
    )
    if function % 3 == 1:  # Cauchy noise leaves most values alone: compare those, and then the outliers
        usual = [np.median(sample) for sample in samples]
        assert usual[0] == pytest.approx(usual[1], rel=1e-10)
        samples = [sample[sample != middle] for sample, middle in zip(samples, usual, strict=True)]
        # The share is the definition's. COCO reseeds its generator for each draw, which turns 5% into 8%.
        assert stats.binomtest(len(samples[0]), 2000, 0.05 if function <= 106 else 0.2).pvalue > 1e-4

    assert stats.ks_2samp(*samples).pvalue > 1e-4


@pytest.mark.parametrize("function", range(103, 131, 3))
def test_noisy_functions_equal_cocos_where_their_noise_spares_a_value(function):
    for instance, dim in [(1, 2), (3, 40)]:
        ours, (theirs, _) = (
            problem("bbob-noisy", function, instance, dim),
            coco("bbob-noisy", function, instance, dim),
        )
        points = random_points(ours, 3) * np.array([[1], [1], [1.6]])
        expected = [np.median([theirs(x) for _ in range(25)]) for x in points]

        np.testing.assert_allclose(
            ours(torch.tensor(points).expand(25, 3, dim)).median(0).values, expected, rtol=1e-9
        )


def test_a_noisy_problem_shares_its_instance_with_bbob():
    points = torch.tensor(random_points(bbob(8, 3, 4)))

    torch.testing.assert_close(problem("bbob-noisy", 110, 3, 4).noise_free(points), bbob(8, 3, 4)(points))


MULTI_OBJECTIVE = [
    *(("zdt", function, 2) for function in (1, 2, 3, 4, 6)),
    *itertools.product(["dtlz"], range(1, 8), (2, 3, 10)),
    *itertools.product(["wfg"], range(1, 10), (2, 3, 10)),
]


@pytest.mark.parametrize(("suite", "function", "objectives"), MULTI_OBJECTIVE)
def test_multi_objective_functions_equal_pymoos(suite, function, objectives):
    for dim in (None, 22):
        ours = problem(suite, function, 1, dim, objectives=objectives)
        sizes = {"n_var": len(ours.bounds)} | ({} if suite == "zdt" else {"n_obj": objectives})
        theirs, points = get_problem(f"{suite}{function}", **sizes), random_points(ours, 20)
        points = np.vstack([points, theirs.xl, theirs.xu])

        np.testing.assert_allclose(np.array(ours.bounds).T, [theirs.xl, theirs.xu])
        np.testing.assert_allclose(ours(torch.tensor(points)), theirs.evaluate(points), rtol=1e-8, atol=1e-12)


@pytest.mark.parametrize(
    ("suite", "function", "objectives"), [case for case in MULTI_OBJECTIVE if case[2] == 2]
)
def test_a_front_is_what_the_best_distance_variables_give(suite, function, objectives):
    ours = problem(suite, function, objectives=objectives)
    sizes = {"n_var": len(ours.bounds)} | ({} if suite == "zdt" else {"n_obj": objectives})
    theirs = get_problem(f"{suite}{function}", **sizes)
    if suite == "wfg":
        position = np.linspace(0, 1, 3000)[:, None] ** (50 if function == 1 else 1) * np.ones(4)
        if function in (6, 9):  # these reduce a group of equal variables to at most 0.4
            position = np.random.default_rng(0).uniform(size=(3000, 4))
        values = theirs.evaluate(theirs._positional_to_optimal(position))
    else:
        points = np.full((3000, sizes["n_var"]), 0.5 if suite == "dtlz" and function < 6 else 0.0)
        points[:, 0] = np.linspace(0, 1, 3000)
        values = theirs.evaluate(points)
    gaps = values[:, None] - ours.front.numpy()

    assert not (gaps < -1e-4).all(2).any()
    assert np.median(np.linalg.norm(gaps, axis=2).min(0)) < (0.1 if (suite, function) == ("wfg", 1) else 0.02)


@pytest.mark.parametrize("function", range(1, 21))
def test_niching_functions_are_iohs_negated_and_their_peaks_are_its_optima(function):
    ours = problem("niching", function)
    theirs = ioh.get_problem(1100 + function, 1, len(ours.bounds), ioh.ProblemClass.REAL)
    points = random_points(ours, 30)

    np.testing.assert_allclose(-ours(torch.tensor(points)), theirs(points.tolist()), rtol=1e-8, atol=1e-12)
    np.testing.assert_allclose(theirs(ours.peaks.tolist()), theirs.optimum.y, atol=1e-6)
    assert -ours.optimum == pytest.approx(theirs.optimum.y, abs=1e-6)
    assert len(ours.peaks.unique(dim=0)) == (4 if function == 4 else theirs.n_optima)
