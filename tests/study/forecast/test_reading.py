import numpy as np
import pytest

from branchwork.study.forecast.reading import Finished, reading_of

EPOCHS = range(1, 31)


def rising(top, epochs=EPOCHS):
    return {epoch: top * (1 - 0.6**epoch) for epoch in epochs}


def own(*curves, sign=1, score=lambda values: values[-1]):
    runs = [Finished({"m": curve}, sign * score(list(curve.values()))) for curve in curves]
    return reading_of(runs, ["m"], sign)


def test_the_curve_that_ends_at_the_score_is_read_whatever_the_names():
    runs = [Finished({"accuracy": rising(1 - top), "z": rising(top)}, round(top, 4)) for top in (0.4, 0.7)]

    reading = reading_of(runs, ["accuracy", "z"], 1)

    assert (reading.metric, reading.factor, reading.length) == ("z", 1, 30)
    assert reading.rungs == (2, 3, 4, 6, 9, 14, 20)


def test_a_loss_is_related_to_an_accuracy_only_by_several_scores():
    runs = [
        Finished({"loss": {e: 2 - v for e, v in rising(top).items()}}, top / 2)
        for top in (0.4, 0.7, 0.5, 0.9)
    ]

    assert reading_of(runs[:3], ["loss"], 1) is None
    reading = reading_of(runs, ["loss"], 1)
    assert reading.values(runs[1].curves["loss"])[-2] == pytest.approx(0.35, abs=1e-3)


def test_a_curve_that_says_nothing_of_the_score_is_not_read():
    runs = [Finished({"lr": rising(top)}, merit) for top, merit in enumerate((0.5, 0.9, 0.1, 0.3, 0.8, 0.4))]

    assert reading_of(runs, ["lr"], 1) is None


def test_where_the_best_value_is_the_score_a_later_fall_costs_nothing():
    overfits = [{e: floor + (e - 8) ** 2 / 100 for e in EPOCHS} for floor in (0.3, 0.5)]

    reading = own(*overfits, sign=-1, score=min)

    assert reading.values(overfits[0])[-2] == -0.3


def test_one_curve_is_something_to_go_by_only_if_it_levels_off_early():
    assert own(rising(0.8))
    assert own({epoch: 0.1 if epoch < 25 else 0.8 for epoch in EPOCHS}) is None
    assert own({epoch: value + (epoch / 60) ** 3 for epoch, value in rising(0.8).items()}) is None


def test_noisy_curves_are_averaged_and_judged_later():
    rng = np.random.default_rng(0)
    quiet = [rising(top) for top in (0.2, 0.8) * 5]
    noisy = [{epoch: value + rng.normal(0, 0.15) for epoch, value in curve.items()} for curve in quiet]

    reading = own(*noisy)

    assert reading.noise == pytest.approx(0.15, rel=0.4)
    assert reading.rungs[1] >= 6 > own(*quiet).rungs[1]
    assert reading.window > 1 == own(*quiet).window


def test_a_short_training_keeps_its_score_and_a_stopped_one_has_none():
    reading, short = own(rising(0.4), rising(0.7)), rising(0.5, range(1, 6))

    assert list(reading.values(short, merit=0.45)[3:]) == [0.45] * 5
    assert list(np.isfinite(reading.values(short))) == [True] * 3 + [False] * 5


@pytest.mark.parametrize(
    ("numbers", "gap", "has_diverged"), [(5, 2, False), (5, 5, True), (0, 8, False), (0, 11, True)]
)
def test_a_curve_has_diverged_only_after_many_nans(numbers, gap, has_diverged):
    curve = {epoch: 0.3 if epoch <= numbers else None for epoch in range(1, numbers + gap + 1)}

    assert own(rising(0.4), rising(0.7)).has_diverged(curve) == has_diverged


def test_a_gap_that_a_finished_run_came_through_is_no_divergence():
    gap = dict.fromkeys(range(6, 12))

    assert not own(rising(0.4), rising(0.7) | gap).has_diverged(rising(0.5, range(1, 6)) | gap)


def test_equal_scores_with_one_flat_curve_and_one_noisy_one_are_nothing_to_go_by():
    flat, noisy = dict.fromkeys(EPOCHS, 1.0), {epoch: 1 - 0.1 * (epoch % 2) for epoch in EPOCHS}

    assert own(flat, noisy) is None
