"""What to test, and how to spread the work."""

import re
from collections import Counter
from typing import Any, Literal

from pydantic import Field, PositiveInt, ValidationInfo, field_validator

from branchwork.config.base import Frozen
from branchwork.errors import UserError
from branchwork.metabbo.devices import Device
from branchwork.metabbo.items import Item, SuiteName, checked_dim, grid, require_among
from branchwork.metabbo.suites.registry import BBOB, suite_named

Mode = Literal["serial", "batch", "problem-testrun", "baseline-problem", "full"]

_RANGE = re.compile(r"\s*([0-9]{1,6})\s*(?:[-–]\s*([0-9]{1,6})\s*)?")


class BenchRequest(Frozen):
    """Lists may also be written as on the command line: `de,shade` and `4,6-14`."""

    optimizers: tuple[str, ...]
    suite: SuiteName = BBOB
    functions: tuple[int, ...] = Field(None, validate_default=True)
    """By default all of the suite's."""
    instances: tuple[int, ...] = (1,)
    objectives: int | None = None
    """For `dtlz` and `wfg`; by default 3."""
    dim: int | None = Field(None, validate_default=True)
    """By default each function's usual one. It stays None only where those differ."""
    budget: int = Field(20_000, ge=1)
    runs: PositiveInt = 51
    seed: int = 0
    mode: Mode = "full"
    workers: PositiveInt | None = None
    """How many jobs run at once; by default one for each CPU."""
    device: Device = "cpu"

    def items(self) -> list[Item]:
        """The problems, ordered by function and instance."""
        return grid(self.functions, self.instances, self.dim, suite=self.suite, objectives=self.objectives)

    @field_validator("optimizers", mode="before")
    @classmethod
    def _split_names(cls, value: Any) -> Any:
        return (
            [name.strip() for name in value.split(",") if name.strip()] if isinstance(value, str) else value
        )

    @field_validator("functions", "instances", mode="before")
    @classmethod
    def _expand_ranges(cls, value: Any, info: ValidationInfo) -> Any:
        if value is None and info.field_name == "functions":
            return tuple(suite_named(info.data.get("suite", BBOB)).functions)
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

    @field_validator("functions", "instances", "objectives")
    @classmethod
    def _check_numbers(cls, value: tuple[int, ...] | int | None, info: ValidationInfo) -> Any:
        if value is not None and "suite" in info.data:
            allowed = getattr(suite_named(info.data["suite"]), str(info.field_name))
            for number in value if isinstance(value, tuple) else [value]:
                require_among(number, allowed)
        return value

    @field_validator("dim")
    @classmethod
    def _check_dim(cls, dim: int | None, info: ValidationInfo) -> int | None:
        if not (known := info.data).keys() >= {"suite", "functions", "objectives"}:
            return dim  # an earlier field is wrong, and is reported
        dims = {checked_dim(known["suite"], one, known["objectives"], dim) for one in known["functions"]}
        return dims.pop() if len(dims) == 1 else None


def _numbers(text: str) -> range:
    if not (match := _RANGE.fullmatch(text)):
        raise UserError(f"{text.strip()!r} is not a number or a range such as 6-14")
    first, last = int(match[1]), int(match[2] or match[1])
    if first > last:
        raise UserError(f"the range {first}-{last} runs backwards")
    return range(first, last + 1)
