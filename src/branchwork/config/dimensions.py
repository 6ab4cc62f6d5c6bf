"""One parameter of a search space, and its map to and from the unit interval."""

import math
from collections.abc import Iterator, Mapping
from copy import deepcopy
from fractions import Fraction
from functools import cached_property
from typing import Annotated, Any, Literal, Self, cast

from pydantic import Field, JsonValue, WrapValidator, model_serializer, model_validator

from branchwork.config.base import Frozen, without_numpy
from branchwork.errors import UserError

_OFF_STEP = 1e-6
"""The share of a step by which a value may miss it, as 0.1 + 0.2 misses 0.3."""
_FARTHEST = Fraction(10**300)
"""Where a position far outside a range is cut off, so that it fits a float."""


def _keep_large_integer(value: Any, as_float: Any) -> float:
    """A float would round a bound such as 2**63 - 1 to a number outside the range."""
    number: float = as_float(value)
    return value if isinstance(value, int) and number != value else number


_Bound = Annotated[float, WrapValidator(_keep_large_integer)]


class _Parameter(Frozen):
    per: Literal["experiment", "trace"] = "experiment"
    when: dict[str, JsonValue] = Field(
        {}, description="The parameter is used only when these others have this value, or one of these."
    )
    default: JsonValue = Field(
        None, description="The value that experiments had before this parameter was added to the space."
    )

    @model_validator(mode="before")
    @classmethod
    def _accept_numpy(cls, data: Any) -> Any:
        return without_numpy(data)

    @model_serializer(mode="wrap")
    def _leave_out_unused(self, serialize: Any):  # type: ignore[no-untyped-def]  # a type would replace the schema
        """The first release refuses keys that it does not know."""
        used = {"when": self.when, "default": self.has_default, "step": getattr(self, "step", None)}
        fields = {name: value for name, value in serialize(self).items() if used.get(name, True)}
        return fields | {name: getattr(self, name) for name in ("low", "high") if name in fields}

    @property
    def has_default(self) -> bool:
        """`default: null` counts only where null is a value of the parameter."""
        return "default" in self.model_fields_set and (self.default is not None or self.contains(None))

    def check(self, value: object) -> JsonValue:
        """Return `value` as the parameter holds it. Raises a UserError if it is not one of its values."""
        raise NotImplementedError

    def contains(self, value: object) -> bool:
        """Whether `check` accepts `value`."""
        try:
            self.check(value)
        except UserError:
            return False
        return True

    def _check_default(self) -> None:
        try:
            if self.has_default:
                self.check(self.default)
        except UserError as error:
            raise UserError(f"default: {error}") from None


class Range(_Parameter):
    """The numbers from `low` to `high`, both included. With `step`, only `low` plus multiples of it."""

    low: _Bound
    high: _Bound
    log: bool = False
    type: Literal["float", "int"] = "float"
    step: float | None = Field(None, gt=0, description="The distance between values, counted from low.")

    @model_validator(mode="before")
    @classmethod
    def _whole_steps_give_integers(cls, data: Any) -> Any:
        """So that `{low: 16, high: 128, step: 16}` gives 32, and not 32.0, which `int("32.0")` refuses."""
        numbers = [data.get(key) for key in ("low", "high", "step")] if isinstance(data, Mapping) else [None]
        return {"type": "int", **data} if all(type(without_numpy(n)) is int for n in numbers) else data

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.low >= self.high:
            raise UserError(f"low ({self.low:g}) must be below high ({self.high:g})")
        if self.log and self.low <= 0:
            raise UserError(f"a log range needs a low above 0, not {self.low:g}")
        if self.type == "int" and (self.low % 1 or self.high % 1):
            raise UserError(f"an int range needs whole bounds, not {self.low:g} and {self.high:g}")
        if self.type == "int" and self.step and self.step % 1:
            raise UserError(f"an int range needs a whole step, not {self.step:g}")
        if self.size == 1:
            raise UserError(f"step ({self.step:g}) is more than the distance from low to high")
        self._check_default()
        return self

    @cached_property
    def size(self) -> int | None:
        """How many values there are; None for a continuum."""
        if self.type == "float" and self.step is None:
            return None
        return math.floor(self._steps_to(self.high) + Fraction(0 if self.type == "int" else _OFF_STEP)) + 1

    def values(self) -> Iterator[JsonValue]:
        """Each value in rising order; none for a continuum."""
        return map(self.value_at, range(self.size or 0))

    def value_at(self, index: int) -> JsonValue:
        """The value that lies `index` steps above `low`."""
        low, step, denominator = self._grid
        if self.type == "int":
            return low + index * step
        try:
            return self._bounded((low + index * step) / denominator)
        except OverflowError:  # a last step that is a little beyond the largest float
            return float(self.high)

    def index(self, value: Any) -> int:
        """How many steps above `low` the nearest value lies."""
        return min(max(round(self._steps_to(value)), 0), cast(int, self.size) - 1)

    def from_unit(self, unit: float) -> JsonValue:
        """The value at position `unit`, from 0 to 1."""
        if self.size and not self.log:
            above, below = float(unit).as_integer_ratio()
            return self.value_at(min(max(above * self.size // below, 0), self.size - 1))
        start, end = self._ends
        if self.log:
            value = math.exp(min(start + unit * (end - start), math.log(self.high)))
        elif math.isinf(end - start):
            value = start * (1 - unit) + end * unit
        else:
            value = start + unit * (end - start)
        return self.value_at(self.index(value)) if self.size else self._bounded(value)

    def to_unit(self, value: Any) -> float:
        """The position of `value`: from 0 to 1, and beyond those for a number outside the range."""
        if self.size and not self.log:
            exact = (self._steps_to(value) + Fraction(1, 2)) / self.size
            return float(min(max(exact, -_FARTHEST), _FARTHEST))
        start, end = self._ends
        position = math.log(value) if self.log else float(value)
        if math.isinf(end - start):
            start, end, position = start / 2, end / 2, position / 2
        return (position - start) / (end - start) if end > start else 0.5

    def check(self, value: object) -> JsonValue:
        value = without_numpy(value)
        if isinstance(value, bool) or not isinstance(value, int | float):
            raise UserError(f"{value!r:.60} is not a number")
        slack = self.step * _OFF_STEP if self.step and self.type == "float" else 0
        if not (self.low <= value <= self.high or (slack and self.low - slack <= value <= self.high + slack)):
            raise UserError(f"{value!r:.60} is outside {self.low:g} to {self.high:g}")
        if self.type == "int" and value != int(value):
            raise UserError(f"{value} is not a whole number")
        if self.step is None:
            return int(value) if self.type == "int" else self._bounded(value)
        nearest = cast(float, self.value_at(self.index(value)))
        if abs(nearest - value) > slack:
            raise UserError(
                f"{value} is not {self.low:g} plus steps of {self.step:g}; the nearest is {nearest}"
            )
        return nearest

    @cached_property
    def _grid(self) -> tuple[int, int, int]:
        """`low` and the step as numerators, and their common denominator."""
        low, step = self._exact(self.low), self._exact(self.step or 1)
        denominator = math.lcm(low.denominator, step.denominator)
        return int(low * denominator), int(step * denominator), denominator

    @cached_property
    def _ends(self) -> tuple[float, float]:
        if not self.log:
            return float(self.low), float(self.high)
        # Half a step more on each side gives the outer values a full share.
        margin = (self.step or 1) / 2 if self.size else 0
        return math.log(self.low - min(margin, self.low / 2)), math.log(self.high + margin)

    def _exact(self, number: float) -> Fraction:
        """A float counts as the decimal that it prints as, so that three steps of 0.1 make 0.3."""
        return Fraction(number if self.type == "int" else str(number))

    def _steps_to(self, value: float) -> Fraction:
        (low, step, denominator), exact = self._grid, self._exact(value)
        return Fraction(exact.numerator * denominator - low * exact.denominator, step * exact.denominator)

    def _bounded(self, value: float) -> float:
        nearest = float(min(max(value, self.low), self.high))
        if self.low <= nearest <= self.high:
            return nearest
        return math.nextafter(nearest, -math.inf if nearest > self.high else math.inf)


class Choice(_Parameter):
    """One of a list of values, which have no order. 1, 1.0 and true are three different values."""

    choices: tuple[JsonValue, ...]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.choices:
            raise UserError("choices must hold at least one value")
        for position, value in enumerate(self.choices):
            if self.index(value) != position:
                raise UserError(f"{value!r} is among the choices twice")
        self._check_default()
        return self

    def __eq__(self, other: object) -> bool:
        """Choices that differ only in their types are different."""
        is_equal = isinstance(other, Choice) and super().__eq__(other)
        return is_equal and same(list(self.choices), list(cast(Choice, other).choices))

    @property
    def size(self) -> int:
        return len(self.choices)

    def values(self) -> Iterator[JsonValue]:
        """A copy of each choice."""
        return map(self.value_at, range(self.size))

    def value_at(self, index: int) -> JsonValue:
        """A copy of that choice, so that the caller cannot change the space."""
        return deepcopy(self.choices[index])

    def index(self, value: object) -> int:
        """The position of `value`, where 2.0 stands for 2 unless it is a choice itself.

        Raises:
            UserError: It is not among the choices.
        """
        value = without_numpy(value)
        equal = [position for position, choice in enumerate(self.choices) if choice == value]
        for position in sorted(equal, key=lambda position: not same(self.choices[position], value)):
            if _has_same_booleans(self.choices[position], value):
                return position
        raise UserError(f"{value!r:.60} is not one of {list(self.choices)}")

    def from_unit(self, unit: float) -> JsonValue:
        """The choice at position `unit`, from 0 to 1."""
        return self.value_at(min(int(unit * self.size), self.size - 1))

    def to_unit(self, value: Any) -> float:
        """The middle of the share of the unit interval that `value` has."""
        return (self.index(value) + 0.5) / self.size

    def check(self, value: object) -> JsonValue:
        return self.value_at(self.index(value))


def _has_same_booleans(one: Any, other: Any) -> bool:
    """Of two equal values: whether neither has true or false where the other has 1 or 0."""
    if isinstance(one, list):
        return all(map(_has_same_booleans, one, other))
    if isinstance(one, dict):
        return all(_has_same_booleans(one[key], other[key]) for key in one)
    return isinstance(one, bool) == isinstance(other, bool)


def same(one: object, other: object) -> bool:
    """Equal in value and in type, at every depth. To `==`, 1, 1.0 and True are the same."""
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(same, one, other))
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(same(one[key], other[key]) for key in one)
    return type(one) is type(other) and one == other
