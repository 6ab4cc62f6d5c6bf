import numpy as np
import pytest
from scipy import stats

from branchwork import statistics
from branchwork.statistics import seeds
from branchwork.statistics.distributions import f_tail, t_cdf, t_critical

DRAWS = {
    "normal": (lambda rng, size: rng.normal(size=size), 0),
    "uniform": (lambda rng, size: rng.random(size), 0.5),
    "skewed": (lambda rng, size: rng.exponential(size=size), 1),
    "coin": (lambda rng, size: 1.0 * (rng.random(size) < 0.5), 0.5),
    "nearly always right": (lambda rng, size: 1.0 * (rng.random(size) < 0.95), 0.95),
}


def misses(intervals, truth):
    return np.mean([bounds is not None and not bounds[0] <= truth <= bounds[1] for bounds in intervals])


@pytest.mark.parametrize("size", [1, 2, 3, 5, 8, 20, 140])
@pytest.mark.parametrize("kind", DRAWS)
def test_intervals_cover_at_every_size_or_are_absent(kind, size):
    (draw, truth), rng = DRAWS[kind], np.random.default_rng(0)
    pairs = [(draw(rng, size), draw(rng, size)) for _ in range(1000)]

    means = [statistics.mean_interval(ours) for ours, _ in pairs]
    assert (None in means) == (size < 5)
    assert misses(means, truth) < 0.1
    assert misses([statistics.paired_interval(*pair) for pair in pairs], 0) < 0.08
    assert misses([statistics.unpaired_interval(*pair) for pair in pairs], 0) < 0.08


def test_symmetric_scores_get_students_interval():
    scores = np.array([-3.0, -1, 0, 1, 3]) + 7
    assert statistics.mean_interval(scores) == pytest.approx(
        stats.ttest_1samp(scores, 0).confidence_interval()
    )


def test_right_and_wrong_answers_get_the_exact_interval():
    assert statistics.mean_interval([1] * 10) == pytest.approx(stats.binomtest(10, 10).proportion_ci())


def test_rounding_is_no_gain():
    ours, theirs = [0.1 + 0.2] * 9, [0.3] * 9
    assert statistics.mean_difference(ours, theirs) == 0
    assert statistics.paired_interval(ours, theirs) == (0, 0)


@pytest.mark.parametrize("shape", [(20, 3), (60, 1), (3, 2), (1, 5)])
def test_intervals_over_runs_on_problems_cover_about_95_times_in_100(shape):
    rng = np.random.default_rng(0)
    assert (
        0.01 < misses([statistics.stratified_interval(rng.normal(size=shape)) for _ in range(400)], 0) < 0.08
    )


FREEDOMS = [1, 1.37, 2, 4, 9.5, 30, 99.9, 101, 2500.5, 1e5, 1e6, 5e6]


@pytest.mark.parametrize("freedom", FREEDOMS)
def test_the_t_distribution_is_scipys(freedom):
    ts = [
        sign * t
        for t in (0, 1e-200, 1e-4, 0.3, 1, 1.7, 1.8, 2.5, 6, 40, 1e9, 1e200, np.inf)
        for sign in (1, -1)
    ]
    assert [t_cdf(freedom, t) for t in ts] == pytest.approx(stats.t.cdf(ts, freedom), abs=1e-10)
    assert np.isnan(t_cdf(freedom, np.nan))


@pytest.mark.parametrize("freedom", [*FREEDOMS, np.inf])
@pytest.mark.parametrize("alpha", [1e-6, 0.05, 0.5])
def test_the_critical_t_is_scipys(freedom, alpha):
    assert t_critical(freedom, alpha) == pytest.approx(stats.t.isf(alpha / 2, freedom), rel=1e-10)


@pytest.mark.parametrize("denominator", FREEDOMS)
def test_the_f_distribution_is_scipys(denominator):
    fs = [-1e-9, 0, 0.01, 0.9, 0.999, 1, 1.002, 1.3, 4, 1e3, 1e15]
    for numerator in FREEDOMS:
        found = [f_tail(numerator, denominator, f) for f in fs]
        assert found == pytest.approx(stats.f.sf(fs, numerator, denominator), abs=2e-10)


@pytest.mark.parametrize("size", [5, 140, 10_000, 2_000_000])
def test_the_exact_interval_is_scipys_at_any_share_of_right_answers(size):
    for hits in (0, 1, 2, size // 3, size - 1, size):
        low = stats.beta.ppf(0.025, hits, size - hits + 1) if hits else 0
        high = stats.beta.ppf(0.975, hits + 1, size - hits) if hits < size else 1
        assert statistics.mean_interval(np.arange(size) < hits) == pytest.approx((low, high), abs=1e-12)


@pytest.mark.parametrize("sizes", [(2, 2), (3, 40), (500, 7)])
def test_confidences_are_those_of_scipys_t_tests(sizes):
    rng = np.random.default_rng(0)
    ours, theirs = rng.normal(0.1, 1, sizes[0]), rng.normal(0, 3, sizes[1])
    welch = stats.ttest_ind(ours, theirs, equal_var=False, alternative="less")
    assert statistics.unpaired_confidence(ours, theirs) == pytest.approx(welch.pvalue, abs=1e-10)
    one_sample = stats.ttest_1samp(ours, 0, alternative="less")
    assert statistics.confidence_above_zero(ours) == pytest.approx(one_sample.pvalue, abs=1e-10)


@pytest.mark.parametrize(
    ("items", "by_seed", "by_item"), [(50, 1, 0.1), (50, 0.01, 1), (50, 0.2, 1), (1, 1, 0)]
)
def test_an_interval_over_seeds_and_items_holds_whichever_varies_more(items, by_seed, by_item):
    rng = np.random.default_rng(0)

    def draw():
        return rng.normal(0, by_seed, (3, 1)) + rng.normal(0, by_item, (1, items))

    intervals = [seeds.difference_interval(draw() + 1, draw()) for _ in range(500)]
    assert all(intervals)
    assert 0.005 < misses(intervals, 1) < 0.075
