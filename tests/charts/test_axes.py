"""Where values and ticks fall along an axis."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from branchwork.charts import linear, logarithmic, running_time

FINITE = st.floats(allow_nan=False, allow_infinity=False)


def labels(axis):
    return [tick.label for tick in axis.ticks]


def assert_readable(axis, values):
    places = [axis.place(value) for value in sorted(values)]
    assert places == sorted(places)
    assert all(0 <= at <= 100 for at in [*places, *(tick.at for tick in axis.ticks)])
    assert 1 <= len(set(labels(axis))) == len(axis.ticks) <= 7


@given(st.lists(FINITE, min_size=1, max_size=4))
def test_a_linear_axis_holds_any_numbers(values):
    assert_readable(linear("", values), values)


@given(st.lists(FINITE.filter(lambda value: value > 0), min_size=1, max_size=4))
def test_a_log_axis_holds_any_positive_numbers(values):
    assert_readable(logarithmic("", values), values)


@pytest.mark.parametrize(
    ("axis", "expected"),
    [
        (linear("", [0.1, 0.45]), "0.1 0.2 0.3 0.4"),
        (linear("", [0.99991, 0.99994]), "0.99991 0.99992 0.99993 0.99994"),
        (linear("", [-3e9, 1e9]), "-3e9 -2e9 -1e9 0 1e9"),
        (linear("", [0.8, 2.2], whole=True), "1 2"),
        (logarithmic("", [1e-5, 1e-2]), "1e-5 1e-4 0.001 0.01"),
        (logarithmic("", [0.02, 0.5]), "0.02 0.05 0.1 0.2 0.5"),
        (logarithmic("", [0.9, 0.99]), "0.9 0.92 0.94 0.96 0.98"),
        (running_time(0), "0s 1s"),
        (running_time(6000), "0s 30m 1h 1h30m"),
    ],
)
def test_ticks_are_round_numbers(axis, expected):
    assert labels(axis) == expected.split()
