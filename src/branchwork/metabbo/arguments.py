"""Checks of the numbers that users pass in and that their functions return. Importing this loads no torch."""

import math
from typing import Any

import numpy as np

from branchwork.errors import UserError
from branchwork.metabbo.outcomes import Floats


def number(value: Any, complaint: str = "the function should return one number") -> float:
    """One real number from Python, NumPy or torch. A masked value becomes NaN."""
    if isinstance(value, float):
        return float(value)
    if np.ma.is_masked(value) and np.size(value) == 1:
        return math.nan
    try:
        return float(value.item() if hasattr(value, "item") else value)
    except OverflowError:
        return math.inf
    except (TypeError, ValueError, RuntimeError):
        raise UserError(f"{complaint}, not {value!r:.60}") from None


def numbers(values: Any, complaint: str) -> Floats:
    """An array of real numbers, from arrays, tensors or nested lists. Masked values become NaN."""
    if isinstance(values, np.ndarray) and values.dtype.kind in "fiub":
        return np.array(np.ma.filled(values.astype(float), math.nan))
    items = values.tolist() if hasattr(values, "tolist") else values
    if isinstance(items, str | bytes | dict | set) or not hasattr(items, "__iter__"):
        return np.array(number(items, complaint))
    rows = [numbers(item, complaint) for item in items]
    if len({row.shape for row in rows}) > 1:
        raise UserError(f"{complaint}, not {values!r:.60}")
    return np.array(rows, float)


def whole(name: str, value: Any, least: float = -math.inf) -> int:
    """A whole number, which may be written as 1e4."""
    complaint = f"{name} should be a whole number" + (f" of at least {least}" if least > -math.inf else "")
    exact = value if isinstance(value, int | np.integer) else number(value, complaint)
    if isinstance(value, str) or exact < least or exact % 1 != 0:
        raise UserError(f"{complaint}, not {value!r:.60}")
    return int(exact)


def checked_bounds(bounds: Any) -> list[tuple[float, float]]:
    """Read bounds from (low, high) pairs or SciPy's `Bounds`. Raises a UserError for bad ones."""
    complaint = "bounds should be one (low, high) pair for each variable"
    if hasattr(bounds, "lb") and hasattr(bounds, "ub"):
        bounds = list(zip(bounds.lb, bounds.ub, strict=True))
    pairs = numbers(bounds, f"{complaint}, all finite numbers")
    if pairs.ndim != 2 or pairs.shape[1] != 2 or not len(pairs):
        raise UserError(f"{complaint}, not {bounds!r:.60}")
    for index, (low, high) in enumerate(pairs.tolist()):
        if not (low <= high and math.isfinite(high - low)):
            raise UserError(f"bounds[{index}] should be finite with low <= high, not ({low}, {high})")
    return [(low, high) for low, high in pairs.tolist()]
