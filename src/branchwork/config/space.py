"""The settings open to search, and their map to and from the unit interval."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, JsonValue, WrapValidator, model_validator

from branchwork.config.base import Frozen
from branchwork.errors import UserError, suggestion

Params = dict[str, JsonValue]


class Range(Frozen):
    """The numbers from `low` to `high`, both included."""

    low: float
    high: float
    log: bool = False
    type: Literal["float", "int"] = "float"
    per: Literal["experiment", "trace"] = "experiment"

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.low >= self.high:
            raise UserError(f"low ({self.low:g}) must be below high ({self.high:g})")
        if self.log and self.low <= 0:
            raise UserError(f"a log range needs a low above 0, not {self.low:g}")
        if self.type == "int" and not (self.low.is_integer() and self.high.is_integer()):
            raise UserError(f"an int range needs whole bounds, not {self.low:g} and {self.high:g}")
        return self

    @property
    def size(self) -> int | None:
        """How many values there are; None for a continuum."""
        return int(self.high - self.low) + 1 if self.type == "int" else None

    def from_unit(self, unit: float) -> JsonValue:
        start, end = self._ends()
        position = start + unit * (end - start)
        value = float(min(max(math.exp(position) if self.log else position, self.low), self.high))
        return round(value) if self.type == "int" else value

    def to_unit(self, value: Any) -> float:
        start, end = self._ends()
        return ((math.log(value) if self.log else float(value)) - start) / (end - start)

    def check(self, value: object) -> JsonValue:
        if isinstance(value, bool) or not isinstance(value, int | float):
            raise UserError(f"{value!r:.60} is not a number")
        if not self.low <= value <= self.high:
            raise UserError(f"{value!r:.60} is outside {self.low:g} to {self.high:g}")
        if self.type == "int" and value != int(value):
            raise UserError(f"{value} is not a whole number")
        return int(value) if self.type == "int" else float(value)

    def _ends(self) -> tuple[float, float]:
        # Half a step more on each side gives the outer integers a full share.
        margin = 0.5 if self.type == "int" else 0.0
        start, end = self.low - margin, self.high + margin
        return (math.log(start), math.log(end)) if self.log else (start, end)


class Choice(Frozen):
    """One of a list of values, which have no order."""

    choices: tuple[JsonValue, ...]
    per: Literal["experiment", "trace"] = "experiment"

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.choices:
            raise UserError("choices must hold at least one value")
        for position, value in enumerate(self.choices):
            if self.index(value) != position:
                raise UserError(f"{value!r} is among the choices twice")
        return self

    @property
    def size(self) -> int:
        return len(self.choices)

    def index(self, value: object) -> int:
        for position, choice in enumerate(self.choices):
            if choice == value and isinstance(choice, bool) == isinstance(value, bool):
                return position
        raise UserError(f"{value!r:.60} is not one of {list(self.choices)}")

    def from_unit(self, unit: float) -> JsonValue:
        return self.choices[min(int(unit * self.size), self.size - 1)]

    def to_unit(self, value: Any) -> float:
        return (self.index(value) + 0.5) / self.size

    def check(self, value: object) -> JsonValue:
        return self.choices[self.index(value)]


def _one_kind(value: Any, _: object) -> Range | Choice:
    """Pick the kind first, so that an error speaks of that kind alone."""
    if isinstance(value, Range | Choice):
        return value
    if not isinstance(value, Mapping):
        raise UserError(f"write {{low: ..., high: ...}} or {{choices: [...]}}, not {value!r:.60}")
    kind = Choice if "choices" in value or any(isinstance(v, list) for v in value.values()) else Range
    return kind.model_validate(value)


Dimension = Annotated[Range | Choice, WrapValidator(_one_kind)]
Space = dict[Annotated[str, Field(min_length=1)], Dimension]


def check_params(space: Space, params: Mapping[str, object]) -> Params:
    """The point with each value in its dimension's type, or an error that names the parameter."""
    for name in params:
        if name not in space:
            raise UserError(f"{name!r} is not in the space; {suggestion(str(name), space)}")
    point: Params = {}
    for name, dimension in space.items():
        if name not in params:
            raise UserError(f"{name}: no value was given")
        try:
            point[name] = dimension.check(params[name])
        except UserError as error:
            raise UserError(f"{name}: {error}") from None
    return point
