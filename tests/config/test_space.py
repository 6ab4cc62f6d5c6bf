from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter, ValidationError

from branchwork.config.campaign import Campaign
from branchwork.config.constraints import Constraint, broken
from branchwork.config.space import Choice, Range, Space, active, check_params
from branchwork.config.space_changes import breaking_changes, in_current_space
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


space_of = TypeAdapter(Space).validate_python
OPTIMIZERS = {
    "nesterov": {"choices": [True, False], "when": {"momentum": [0.5, 0.9]}},
    "optimizer": {"choices": ["adam", "sgd"]},
    "momentum": {"low": 0.1, "high": 0.9, "step": 0.4, "when": {"optimizer": "sgd"}},
}


@pytest.mark.parametrize(
    ("keys", "values"),
    [
        ({"low": 0, "high": 0.5, "step": 0.1}, [0.0, 0.1, 0.2, 0.3, 0.4, 0.5]),
        ({"low": 16, "high": 70, "step": 16}, [16, 32, 48, 64]),
        ({"low": 1, "high": 3, "step": 1, "type": "float"}, [1.0, 2.0, 3.0]),
        ({"low": 1, "high": 31, "step": 10, "log": True}, [1, 11, 21, 31]),
        ({"low": 2**63 - 3, "high": 2**63 - 1, "type": "int"}, [2**63 - 3, 2**63 - 2, 2**63 - 1]),
    ],
)
def test_steps_give_the_values_as_a_person_writes_them(keys, values):
    axis = Range.model_validate_json(Range(**keys).model_dump_json())
    assert repr(list(axis.values())) == repr(values)
    assert repr(sorted({axis.from_unit(i / 100) for i in range(101)})) == repr(values)
    assert [axis.from_unit(axis.to_unit(value)) for value in values] == values


def test_a_value_may_miss_its_step_by_rounding_only():
    axis = Range(low=0, high=0.3, step=0.1)
    assert axis.check(0.1 + 0.2) == 0.3
    with pytest.raises(UserError, match=r"0\.22 is not 0 plus steps of 0\.1; the nearest is 0\.2"):
        axis.check(0.22)


def test_numpy_values_count_as_pythons():
    space = space_of({"n": {"choices": 2 ** np.arange(3)}, "p": {"low": np.int8(0), "high": np.float32(0.1)}})
    assert repr(check_params(space, {"n": np.int64(4), "p": np.float32(0.1)})) == "{'n': 4, 'p': 0.1}"


def test_choices_keep_their_type_and_are_handed_out_as_copies():
    axis = Choice(choices=[1, 1.0, True, 2, [1], [1.0]])
    assert [axis.index(value) for value in (1, 1.0, True, 2.0, [1], [1.0])] == [0, 1, 2, 3, 4, 5]
    axis.check([1]).append(0)
    assert axis.choices[4] == [1]


def test_a_parameter_is_inactive_when_what_it_depends_on_is():
    space, everything = space_of(OPTIMIZERS), {"optimizer": "sgd", "momentum": 0.9, "nesterov": True}
    assert check_params(space, everything) == everything
    assert active(space, everything | {"momentum": 0.1}) == {"optimizer": "sgd", "momentum": 0.1}
    assert active(space, everything | {"optimizer": "adam"}) == {"optimizer": "adam"}
    with pytest.raises(UserError, match="momentum: is used only when optimizer is 'sgd'"):
        check_params(space, {"optimizer": "adam", "momentum": 0.1})
    with pytest.raises(UserError, match="nesterov: no value"):
        check_params(space, {"optimizer": "sgd", "momentum": 0.5})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"when": {"optimiser": "sgd"}}, "x.when: 'optimiser' is not in the space; did you mean"),
        ({"when": {"optimizer": "SGD"}}, "x.when: optimizer: 'SGD' is not one of"),
        ({"when": {"optimizer": []}}, "list at least one value of optimizer"),
        ({"when": {"x": 1}}, "x needs choices"),
        ({"when": {"x": 1}, "type": "int"}, "runs in a circle: x, x"),
        ({"when": {"optimizer": "sgd"}, "per": "trace"}, "so optimizer must be too"),
        ({"step": 0}, "greater than 0"),
        ({"step": 2}, "more than the distance"),
        ({"step": 0.5, "type": "int"}, "whole step"),
        ({"default": 2}, "default: 2 is outside"),
    ],
)
def test_a_bad_parameter_is_refused(change, message):
    with pytest.raises(ValidationError, match=message):
        space_of(OPTIMIZERS | {"x": {"low": 0, "high": 1} | change})


def test_unused_keys_are_not_stored_and_null_can_be_a_default():
    assert Range(low=0, high=1).model_dump().keys() == {"low", "high", "log", "type", "per"}
    for keys in ({}, {"default": None}):
        stored = Choice(choices=[None, 1], **keys).model_dump()
        assert Choice.model_validate(stored).has_default == bool(keys)


def test_a_start_point_is_checked_against_the_space():
    keys = {"name": "a", "workload": "command", "space": OPTIMIZERS, "budget": {"experiments": np.int64(1)}}
    with pytest.raises(ValidationError, match="point 2: optimizer: 'lion' is not one of"):
        Campaign(**keys, start=[{"optimizer": "sgd"}, {"optimizer": "lion"}])


BEFORE = {"lr": {"low": 0.1, "high": 1}, "optimizer": {"choices": ["adam"]}}


@pytest.mark.parametrize(
    ("after", "meaning"),
    [
        (BEFORE | OPTIMIZERS, {"lr": 0.5, "optimizer": "adam"}),
        (BEFORE | {"lr": {"low": 0.6, "high": 2, "log": True}}, {"lr": 0.5, "optimizer": "adam"}),
        (BEFORE | {"n": {"choices": [1, 2], "default": 2}}, {"lr": 0.5, "optimizer": "adam", "n": 2}),
        ({"optimizer": {"choices": ["sgd"]}}, None),
        (BEFORE | {"n": {"choices": [1, 2]}}, "space.n was not a parameter of e1; give the value"),
        ({"lr": BEFORE["lr"]}, "space.optimizer was removed"),
        (BEFORE | {"lr": BEFORE["lr"] | {"per": "trace"}}, "space.lr.per was 'experiment'"),
    ],
)
def test_what_an_earlier_experiment_means_in_a_changed_space(after, meaning):
    params = {"lr": 0.5, "optimizer": "adam"}
    reasons = breaking_changes(space_of(BEFORE), space_of(after), {"e1": params})
    if isinstance(meaning, str):
        assert [reason[: len(meaning)] for reason in reasons] == [meaning]
    else:
        assert (reasons, in_current_space(space_of(after), params)) == ([], meaning)


def test_a_constraint_allows_its_ends_and_is_broken_by_a_missing_metric():
    constraints = dict.fromkeys("abcde", Constraint(min=1, max=2))
    assert broken(constraints, {"a": 1, "b": 2, "c": 0.5, "d": 2.5}) == ["c", "d", "e"]
