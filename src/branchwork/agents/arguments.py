"""Checking the arguments of the agents' constructors and methods."""

import inspect
import math
from collections.abc import Callable
from copy import deepcopy
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from pydantic import ValidationError, validate_call

from branchwork.config.base import explain, without_numpy
from branchwork.config.space import Params, Space, active, check_params
from branchwork.errors import UserError

P = ParamSpec("P")
T = TypeVar("T")


def checked_arguments(function: Callable[P, T]) -> Callable[P, T]:
    """Validate arguments by their annotations. NumPy's numbers pass, and a fault is a UserError."""
    validated, signature = validate_call(function), inspect.signature(function)

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            (_, instance), *named = signature.bind(*args, **kwargs).arguments.items()
        except TypeError as error:
            raise UserError(f"{function.__qualname__}: {error}") from None
        try:
            return validated(instance, **without_numpy(dict(named)))
        except ValidationError as error:
            raise explain(error) from error

    return call


def as_point(space: Space, x: Any) -> Params:
    """A checked copy of the mapping `x`, without the parameters that are inactive in it.

    Raises:
        UserError: `x` is not a point of the space.
    """
    if not hasattr(x, "keys"):
        raise UserError(f"a point is a mapping of names to values, not {x!r:.60}")
    return check_params(space, active(space, dict(x)))


def copied(x: Params) -> Params:
    """A deep copy of a point, made faster by passing over its numbers and text."""
    return {name: v if isinstance(v, int | float | str) else deepcopy(v) for name, v in x.items()}


def score_or_none(y: Any) -> float | None:
    """The score as a float. NaN, infinity and a masked value are failures, as None is.

    Raises:
        UserError: `y` is not a number.
    """
    if (y := without_numpy(y)) is None:
        return None
    try:
        return float(y) if math.isfinite(y) else None
    except OverflowError:
        return None
    except (TypeError, ValueError):
        raise UserError(f"a score is a number, or None for a failure, not {y!r:.60}") from None


def as_count(n: Any) -> int:
    """The number of points to propose. Raises a UserError unless it is a whole number, 0 or more."""
    if isinstance(n := without_numpy(n), int) and n >= 0:
        return n
    raise UserError(f"the number of points must be a whole number, 0 or more, not {n!r:.60}")
