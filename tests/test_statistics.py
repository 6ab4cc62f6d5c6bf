import numpy as np
import pytest
from scipy import stats

from branchwork import statistics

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
