from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from branchwork.config.space import Choice, Range, check_params
from branchwork.errors import UserError

SPACE = {
    "lr": Range(low=1e-5, high=1e-2, log=True),
    "layers": Range(low=1, high=4, type="int"),
    "width": Range(low=1, high=512, type="int", log=True),
    "flag": Choice(choices=(True, 1, "1")),
}
POINT = {"lr": 1e-3, "layers": 2, "width": 8, "flag": 1}


@given(st.sampled_from(list(SPACE.values())), st.floats(0, 1))
def test_every_unit_value_gives_a_member_that_maps_back(dimension, unit):
    value = dimension.from_unit(unit)
    assert dimension.check(value) == value
    assert dimension.from_unit(dimension.to_unit(value)) == pytest.approx(value)


def test_each_integer_gets_an_equal_share():
    drawn = Counter(SPACE["layers"].from_unit((step + 0.5) / 400) for step in range(400))
    assert drawn == {1: 100, 2: 100, 3: 100, 4: 100}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"lr": 1}, "lr: 1 is outside"),
        ({"lr": float("nan")}, "lr: nan is outside"),
        ({"layers": 2.5}, "layers: 2.5 is not a whole number"),
        ({"layers": True}, "layers: True is not a number"),
        ({"flag": "yes"}, "flag: 'yes' is not one of"),
        ({"layer": 2}, "did you mean 'layers'"),
    ],
)
def test_a_point_outside_the_space_is_refused_by_parameter(change, message):
    with pytest.raises(UserError, match=message):
        check_params(SPACE, POINT | change)
