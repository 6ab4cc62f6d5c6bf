"""What to test, and how to spread the work."""

import re
from collections import Counter
from typing import Any, Literal

from pydantic import Field, PositiveInt, field_validator

from branchwork.config.base import Frozen
from branchwork.errors import UserError
from branchwork.metabbo.devices import Device
from branchwork.metabbo.items import ALL_FUNCTIONS, Dimension, Function, Instance

Mode = Literal["serial", "batch", "problem-testrun", "baseline-problem", "full"]

_RANGE = re.compile(r"\s*([0-9]{1,6})\s*(?:[-–]\s*([0-9]{1,6})\s*)?")


class BenchRequest(Frozen):
    """Lists may also be written as on the command line: `de,shade` and `4,6-14`."""

    optimizers: tuple[str, ...]
    functions: tuple[Function, ...] = ALL_FUNCTIONS
    instances: tuple[Instance, ...] = (1,)
    dim: Dimension = 10
    budget: int = Field(20_000, ge=1)
    runs: PositiveInt = 51
    seed: int = 0
    mode: Mode = "full"
    workers: PositiveInt | None = None
    """How many jobs run at once; by default one for each CPU."""
    device: Device = "cpu"

    @field_validator("optimizers", mode="before")
    @classmethod
    def _split_names(cls, value: Any) -> Any:
        return (
            [name.strip() for name in value.split(",") if name.strip()] if isinstance(value, str) else value
        )

    @field_validator("functions", "instances", mode="before")
    @classmethod
    def _expand_ranges(cls, value: Any) -> Any:
        if isinstance(value, str | int):
            return [number for part in str(value).split(",") if part.strip() for number in _numbers(part)]
        return value

    @field_validator("optimizers", "functions", "instances")
    @classmethod
    def _check_list(cls, values: tuple[Any, ...]) -> tuple[Any, ...]:
        if not values:
            raise UserError("name at least one")
        value, count = Counter(values).most_common(1)[0]
        if count > 1:
            raise UserError(f"{value} is named more than once")
        return values


def _numbers(text: str) -> range:
    if not (match := _RANGE.fullmatch(text)):
        raise UserError(f"{text.strip()!r} is not a number or a range such as 6-14")
    first, last = int(match[1]), int(match[2] or match[1])
    if first > last:
        raise UserError(f"the range {first}-{last} runs backwards")
    return range(first, last + 1)
