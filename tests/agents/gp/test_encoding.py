import numpy as np
import pytest
from pydantic import TypeAdapter

from branchwork.agents.gp.encoding import Encoding
from branchwork.config.space import Space


def encoding_of(space):
    return Encoding(TypeAdapter(Space).validate_python(space), [])


@pytest.mark.parametrize(
    "axis",
    [
        {"low": 1, "high": 9, "type": "int"},
        {"low": 1, "high": 2, "type": "int", "log": True},
        {"low": 8, "high": 10**6, "type": "int", "log": True},
        {"low": 0.001, "high": 0.95, "step": 0.1, "log": True},
        {"low": 1000, "high": 1003, "type": "int", "log": True},
    ],
)
def test_a_rounded_position_is_that_of_the_point_that_it_stands_for(axis):
    encoding, positions = encoding_of({"a": axis}), np.linspace(0, 1, 998)[:, None]
    expected = encoding.positions([encoding.point(position) for position in positions])
    assert encoding.rounded(positions) == pytest.approx(expected, abs=1e-13)


def test_positions_share_their_features_exactly_when_they_stand_for_the_same_point():
    encoding = encoding_of(
        {
            "c": {"choices": ["x", "y"], "when": {"b": [2, 4]}},
            "a": {"choices": [True, False]},
            "b": {"low": 1, "high": 4, "type": "int", "log": True, "when": {"a": True}},
        }
    )
    positions = encoding.rounded(np.random.default_rng(0).random((400, 3)))
    points = list(dict.fromkeys(str(encoding.point(position)) for position in positions))
    assert len(points) == 7
    assert [str(encoding.point(position)) for position in encoding.distinct(positions)] == points
