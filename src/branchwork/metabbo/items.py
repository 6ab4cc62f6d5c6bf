"""The items of a MetaBBO data set, and its named splits."""

from collections.abc import Iterable, Sequence
from itertools import product
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    Field,
    ValidationInfo,
    field_validator,
)

from branchwork.config.base import Frozen
from branchwork.errors import UserError
from branchwork.metabbo.problems.key import ProblemKey
from branchwork.metabbo.suites.protocol import SplitName as SplitName
from branchwork.metabbo.suites.registry import BBOB, check_suite, suite_named

Function = Annotated[int, Field(ge=1, le=24)]
"""One of `bbob`'s."""
SuiteName = Annotated[str, AfterValidator(check_suite)]

ALL_FUNCTIONS = tuple(suite_named(BBOB).functions)
FEW_FUNCTIONS = tuple(suite_named(BBOB).training_functions())
OTHER_FUNCTIONS = tuple(function for function in ALL_FUNCTIONS if function not in FEW_FUNCTIONS)

_BATCH_ROOM = 400 * 40**2


class Item(Frozen):
    """Names one problem of a suite. Each field is checked against those before it."""

    suite: SuiteName = BBOB
    function: int
    instance: int
    objectives: int | None = None
    """None for the suite's usual number."""
    dim: int = Field(None, validate_default=True)
    """Left out, the suite's usual one for the function."""
    variant: int = Field(0, ge=0)
    """Above 0, the seed of a distortion: a new problem made from one of `bbob`."""

    @property
    def objective_count(self) -> int:
        return self.objectives or suite_named(self.suite).default_objectives()

    @property
    def key(self) -> ProblemKey:
        """What its suite needs to build the problem."""
        return ProblemKey(self.function, self.instance, self.dim, self.objective_count, self.variant)

    @field_validator("function", "instance", "objectives")
    @classmethod
    def _check_number(cls, value: int | None, info: ValidationInfo) -> int | None:
        if value is None or "suite" not in info.data:
            return value
        suite = suite_named(info.data["suite"])
        allowed = {"function": suite.functions, "instance": suite.instances, "objectives": suite.objectives}
        require_among(value, allowed[str(info.field_name)])
        return None if info.field_name == "objectives" and value == suite.default_objectives() else value

    @field_validator("dim", mode="wrap")
    @classmethod
    def _check_dim(cls, value: Any, parse: Any, info: ValidationInfo) -> Any:
        if not info.data.keys() >= {"suite", "function", "objectives"}:
            return value  # an earlier field is wrong, and is reported
        given = None if value is None else parse(value)
        return checked_dim(info.data["suite"], info.data["function"], info.data["objectives"], given)

    @field_validator("variant")
    @classmethod
    def _check_variant(cls, value: int, info: ValidationInfo) -> int:
        if value and info.data.get("suite", BBOB) != BBOB:
            raise UserError(f"only the suite {BBOB} has variants")
        return value

    @property
    def identity(self) -> tuple[str | int, ...]:
        """What the seeds of its runs derive from."""
        numbers = (self.function, self.instance, self.dim)
        return numbers if self.suite == BBOB else (*numbers, self.suite, self.objective_count)


def require_among(value: int, allowed: Sequence[int], where: str = "") -> None:
    """Raises a `UserError` that says which values are allowed, unless `value` is one of them."""
    if value in allowed:
        return
    if not isinstance(allowed, range):
        wanted = f"one of {', '.join(map(str, allowed))}" if len(allowed) > 1 else str(allowed[0])
    elif value < allowed[0]:
        wanted = f"greater than or equal to {allowed[0]}"
    elif value > allowed[-1]:
        wanted = f"less than or equal to {allowed[-1]}"
    else:
        wanted = f"one of {allowed[0]}, {allowed[1]}, ... {allowed[-1]}"
    raise UserError(f"should be {wanted}{where}, not {value}")


def checked_dim(name: str, function: int, objectives: int | None, dim: int | None) -> int:
    """`dim`, or if it is None the function's usual one. Raises a `UserError` if the function lacks it."""
    suite = suite_named(name)
    count = objectives or suite.default_objectives()
    if dim is None:
        return suite.default_dim(function, count)
    require_among(
        dim, suite.dims(function, count), "" if name == BBOB else f" for {name} function {function}"
    )
    return dim


def grid(
    functions: Iterable[int],
    instances: Iterable[int],
    dim: int | None,
    variants: int = 0,
    *,
    suite: str = BBOB,
    objectives: int | None = None,
) -> list[Item]:
    """Every combination, ordered by function, instance and variant."""
    shared = {"suite": suite, "objectives": objectives, "dim": dim}
    return [
        Item.model_validate(shared | {"function": function, "instance": instance, "variant": variant})
        for function, instance, variant in product(functions, instances, range(variants + 1))
    ]


def named_split(
    name: SplitName,
    dim: int | None,
    variants: int = 0,
    skip: Iterable[int] = (),
    *,
    suite: str = BBOB,
    objectives: int | None = None,
) -> dict[str, list[Item]]:
    """The items under "train", "val" and "test". Variants and `skip` leave the test alone."""
    skipped, items = set(skip), {}
    for part, (functions, instances) in suite_named(suite).split(name).items():
        kept = [function for function in functions if part == "test" or function not in skipped]
        copies = 0 if part == "test" else variants
        items[part] = grid(kept, instances, dim, copies, suite=suite, objectives=objectives)
    return items


def by_dimension(items: Sequence[Item]) -> list[list[int]]:
    """The items' positions, in one list for each shape of problem: only those can share a tensor."""
    positions: dict[tuple[int, int | None], list[int]] = {}
    for position, item in enumerate(items):
        positions.setdefault((item.dim, item.objectives), []).append(position)
    return list(positions.values())


def runs_that_fit(most: int, dim: int, tasks: int) -> int:
    """How many runs, up to `most`, to hold in one batch. A run's memory grows with its dimension squared."""
    return max(1, min(most, _BATCH_ROOM // (tasks * dim**2)))
