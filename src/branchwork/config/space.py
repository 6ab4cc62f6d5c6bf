"""The parameters open to search, and which of them a point has.

A parameter whose `when` does not hold is *inactive*, and is absent from the point.
"""

from collections.abc import Iterator, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Annotated, Any

from pydantic import AfterValidator, Field, JsonValue, WrapValidator

from branchwork.config.dimensions import Choice, Range, same
from branchwork.errors import UserError, suggestion

__all__ = [
    "Choice",
    "Dimension",
    "Params",
    "Range",
    "Space",
    "active",
    "check_params",
    "check_some_params",
    "conditions",
    "in_dependency_order",
    "is_active",
    "per_trace",
    "same",
]

Params = dict[str, JsonValue]
_Space = Mapping[str, Range | Choice]


def _one_kind(value: Any, _: object) -> Range | Choice:
    """Pick the kind first, so that an error speaks of that kind alone."""
    if isinstance(value, Range | Choice):
        return value
    if not isinstance(value, Mapping):
        raise UserError(f"write {{low: ..., high: ...}} or {{choices: [...]}}, not {value!r:.60}")
    kind = Choice if "choices" in value or any(isinstance(v, list) for v in value.values()) else Range
    return kind.model_validate(value)


def _check_conditions(space: _Space) -> _Space:
    for name, dimension in space.items():
        for other in dimension.when:
            if other not in space:
                raise UserError(f"{name}.when: {other!r} is not in the space; {suggestion(other, space)}")
            if not space[other].size:
                raise UserError(
                    f"{name}.when: {other} needs choices, `type: int` or a step to be a condition"
                )
            if dimension.per == "trace" != space[other].per:
                raise UserError(f"{name}.when: {name} is `per: trace`, so {other} must be too")
        try:
            if empty := [other for other, values in conditions(space, name) if not values]:
                raise UserError(f"list at least one value of {empty[0]}")
        except UserError as error:
            raise UserError(f"{name}.when: {error}") from None
    try:
        in_dependency_order(space)
    except CycleError as error:
        raise UserError(f"`when` runs in a circle: {', '.join(error.args[1])}") from None
    return space


Dimension = Annotated[Range | Choice, WrapValidator(_one_kind)]
Space = Annotated[dict[Annotated[str, Field(min_length=1)], Dimension], AfterValidator(_check_conditions)]


def example_values(dimension: Range | Choice) -> list[JsonValue]:
    """Values to try a check on: every choice, or a range's ends and one between that is seldom round."""
    if isinstance(dimension, Choice):
        return list(dimension.choices)
    return [dimension.from_unit(unit) for unit in (0, 0.371, 1)]


def conditions(space: _Space, name: str) -> Iterator[tuple[str, list[JsonValue]]]:
    """Each parameter that `name` depends on, with the values under which `name` is active."""
    for other, written in space[name].when.items():
        several = written if isinstance(written, list) and not space[other].contains(written) else [written]
        yield other, [_checked(space, other, value) for value in several]


def in_dependency_order(space: _Space) -> list[str]:
    """The names, each after those that its `when` names."""
    return list(TopologicalSorter({name: list(space[name].when) for name in space}).static_order())


def is_active(space: _Space, name: str, params: Mapping[str, Any]) -> bool:
    """Whether the `when` of `name` holds at `params`, and that of each parameter that it depends on."""
    return all(
        other in params
        and space[other].contains(params[other])
        and any(same(value, space[other].check(params[other])) for value in values)
        and is_active(space, other, params)
        for other, values in conditions(space, name)
    )


def active(space: _Space, params: Mapping[str, Any]) -> Params:
    """`params` without the inactive parameters."""
    return {name: params[name] for name in params if name not in space or is_active(space, name, params)}


def per_trace(space: _Space, params: Params) -> Params:
    """Those of `params` that stay the same along a trace."""
    return {name: value for name, value in params.items() if name in space and space[name].per == "trace"}


def check_params(space: _Space, params: Mapping[str, object]) -> Params:
    """The point, with each value in its parameter's type.

    Raises:
        UserError: A value is missing, outside the space or given for an inactive parameter.
    """
    point = check_some_params(space, params)
    for name in space:
        if name not in point and is_active(space, name, point):
            raise UserError(f"{name}: no value was given")
    return point


def check_some_params(space: _Space, params: Mapping[str, object]) -> Params:
    """As `check_params`, but a parameter may be missing unless one that is given depends on it."""
    for name in params:
        if name not in space:
            raise UserError(f"{name!r} is not in the space; {suggestion(str(name), space)}")
    point = {name: _checked(space, name, params[name]) for name in space if name in params}
    for name in point:
        for other, values in conditions(space, name):
            if other not in point or not any(same(value, point[other]) for value in values):
                raise UserError(f"{name}: is used only when {other} is {' or '.join(map(repr, values))}")
    return point


def _checked(space: _Space, name: str, value: object) -> JsonValue:
    try:
        return space[name].check(value)
    except UserError as error:
        raise UserError(f"{name}: {error}") from None
