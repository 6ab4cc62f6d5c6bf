import numpy as np
import pytest

from branchwork.agents.gp.curves import CurveModel

RISE = np.array([0.5, 0.7, 0.85, 0.95, 1.0])


def model_of(positions, values):
    return CurveModel(positions, np.zeros((len(positions), 0)), values)


def predicted(model, positions, values=None):
    prediction = model.predict(positions, np.zeros((len(positions), 0)), values)
    return np.array([model.unscaled(each) for each in prediction.mean]), prediction.deviation


def cut(values, reach):
    return np.where(np.arange(values.shape[1]) < np.reshape(reach, (-1, 1)), values, np.nan)


@pytest.fixture
def runs():
    """The second param makes no difference."""
    positions = np.random.default_rng(0).random((30, 2))
    return positions, np.exp(-4 * (positions[:, :1] - 0.6) ** 2) * RISE


def test_partial_curves_teach_it_the_scores_of_new_params(runs):
    positions, values = runs
    model = model_of(positions[:24], cut(values[:24], [5] * 4 + [2] * 20))

    ours, of_whole_curves = (
        np.abs(predicted(each, positions[24:])[0] - values[24:, -1]).mean()
        for each in (model, model_of(positions[:4], values[:4]))
    )

    assert ours < of_whole_curves / 2


def test_it_grows_surer_with_each_rung_and_knows_a_finished_score(runs):
    positions, values = runs
    model = model_of(positions[:6], values[:6])

    means, deviations = predicted(model, positions[[10] * 6], cut(values[[10] * 6], range(6)))

    assert (np.diff(deviations) < 0).all()
    assert (means[-1], deviations[-1]) == pytest.approx((values[10, -1], 0), abs=1e-8)


def test_the_order_of_the_runs_makes_no_difference(runs):
    positions, values = runs
    values, order = cut(values, np.arange(30) % 5 + 1), np.random.default_rng(1).permutation(30)

    one, other = (
        predicted(model_of(positions[each], values[each]), positions) for each in (order, range(30))
    )

    assert np.array(one) == pytest.approx(np.array(other))


def test_the_fit_finds_the_param_that_matters():
    positions = np.random.default_rng(0).random((40, 2))

    first, second, _ = model_of(positions, np.sin(9 * positions[:, :1]) * RISE).fitted()

    assert np.exp(second - first) > 3


@pytest.mark.parametrize(("early", "says_little"), [(0.9, False), (0.001, True), (-0.5, True)])
def test_a_rung_says_little_where_the_scores_are_decided_after_it(runs, early, says_little):
    positions, values = runs
    values[:, :3] = early * values[:, -1:]

    assert model_of(positions[:2], values[:2]).says_little(2) == says_little


def test_only_a_rise_beyond_all_finished_ones_is_an_excess(runs):
    positions, values = runs
    model = model_of(positions, values)

    assert model.excess_rise(values[3], 2) == 0
    assert model.excess_rise(np.array([0.1, 0.2, 0.6, np.nan, np.nan]), 2) > 0
