"""Building the problems that items name."""

from collections.abc import Iterable
from functools import lru_cache
from typing import TYPE_CHECKING

from pydantic import ValidationError

from branchwork.config.base import explain
from branchwork.errors import UserError
from branchwork.metabbo.items import Item
from branchwork.metabbo.suites.protocol import Suite
from branchwork.metabbo.suites.registry import BBOB, suite_named

if TYPE_CHECKING:
    from branchwork.metabbo.problems.protocol import Problem


def problem(
    suite: str, function: int, instance: int = 1, dim: int | None = None, *, objectives: int | None = None
) -> "Problem":
    """One problem of a suite, to be minimised.

    Args:
        suite: A built-in suite's name, or `module:Class`.
        function: The function's number in the suite.
        instance: Which instance; `zdt`, `dtlz`, `wfg` and `niching` have only the first.
        dim: The number of variables; by default the suite's usual one for the function.
        objectives: For `dtlz` and `wfg`, from 2 to 10; by default 3.

    Raises:
        UserError: The suite has no such problem.
    """
    fields = {"suite": suite, "function": function, "instance": instance, "objectives": objectives}
    try:
        (found,) = problems_of([Item.model_validate(fields | {"dim": dim})])
    except ValidationError as error:
        raise explain(error) from None
    return found


def bbob(function: int, instance: int, dim: int) -> "Problem":
    """COCO's problem of that number, instance and dimension. Raises a UserError if there is none."""
    return problem(BBOB, function, instance, dim)


def problems_of(items: Iterable[Item]) -> "list[Problem]":
    """Equal items share one problem, so that their runs are evaluated in one call."""
    listed = list(items)
    made = {item: _problem(item) for item in dict.fromkeys(listed)}
    return [made[item] for item in listed]


def suite_of(items: Iterable[Item]) -> Suite:
    """Raises a `UserError` unless all the items are of one suite."""
    if len(names := sorted({item.suite for item in items})) != 1:
        raise UserError(f"the items should all be of one suite, but are of {names}")
    return suite_named(names[0])


@lru_cache(maxsize=64)
def _problem(item: Item) -> "Problem":
    return suite_named(item.suite).problem(item.key)
