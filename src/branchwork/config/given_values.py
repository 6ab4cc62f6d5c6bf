"""Refusing the Python values in a campaign that would not reach the user's code as they were given.

A campaign is stored as JSON, which would turn a tuple into a list, or the key 1 into "1".
"""

from collections.abc import Collection, Iterator, Mapping
from enum import Enum
from pathlib import PurePath
from typing import Any

from branchwork.errors import UserError

_JSON_TYPES = (type(None), bool, int, float, str, list, dict)
_GETS_PYTHON_VALUES = ("function", "external")


def refuse_altered_values(keys: Mapping[str, Any]) -> None:
    """Raises a UserError, with its place, for such a choice, start value or option of the user's own class.

    NumPy's numbers count as Python's. A script or another built-in workload reads its params as text or
    JSON anyway, so there a tuple may stand for a list, and a path for its text.
    """
    workload = keys.get("workload")
    kind = str(workload.get("kind") if isinstance(workload, Mapping) else getattr(workload, "kind", workload))
    is_python = ":" in kind or kind in _GETS_PYTHON_VALUES
    for place, value in _params(keys):
        _check(place, value, () if is_python else (tuple, PurePath))
    for key in ("workload", "agent"):
        if isinstance(plugin := keys.get(key), Mapping) and ":" in str(plugin.get("kind")):
            for name in [name for name in plugin if name != "env"]:
                _check(f"{key}.{name}", plugin[name], ())


def _params(keys: Mapping[str, Any]) -> Iterator[tuple[str, object]]:
    """What has the wrong form is left to the campaign's own checks."""
    for name, dimension in _items(keys.get("space")):
        fields = dict(_items(dimension))
        if isinstance(choices := fields.get("choices"), Iterator):
            raise UserError(f"space.{name}.choices: should be a list, not {choices!r:.60}")
        yield from ((f"space.{name}.choices", choice) for choice in _members(choices))
        yield f"space.{name}.default", fields.get("default")
    for point in _members(keys.get("start")):
        yield from ((f"start.{name}", value) for name, value in _items(point))


def _items(value: object) -> list[tuple[Any, Any]]:
    return list(value.items()) if isinstance(value, Mapping) else []


def _members(value: object) -> list[Any]:
    if isinstance(value, str | bytes | Mapping) or getattr(value, "ndim", None) == 0:
        return []
    return list(value) if isinstance(value, Collection) else []


def _check(place: str, value: Any, also: tuple[type, ...]) -> None:
    if not (type(value) in _JSON_TYPES or isinstance(value, also) or _is_numpy_scalar(value)):
        raise UserError(
            f"{place}: {value!r:.60} is of the type {type(value).__name__}, and would not arrive as it is, "
            f"since only numbers, text, True, False, None, lists and dicts are stored; {_remedy(value)}"
        )
    if isinstance(value, str) and any("\ud800" <= character <= "\udfff" for character in value):
        raise UserError(f"{place}: {value!r:.60} is not valid Unicode, so it cannot be stored")
    for key, item in _items(value):
        if type(key) is not str and not (_is_numpy_scalar(key) and isinstance(key, str)):
            raise UserError(
                f"{place}: the key {key!r:.30} of {value!r:.60} would arrive as text; "
                "give a list of [key, value] pairs, and call dict() on it in your code"
            )
        _check(place, item, also)
    for item in _members(value):
        _check(place, item, also)


def _is_numpy_scalar(value: Any) -> bool:
    return (
        type(value).__module__ == "numpy" and getattr(value, "ndim", 1) == 0 and value.dtype.kind in "biufU"
    )


def _remedy(value: object) -> str:
    if isinstance(value, PurePath):
        return "give str(path), and call Path() on it in your code"
    if _members(value) and not isinstance(value, Enum):
        return "give a list, and convert it in your code"
    return "give a name in its place, and look the value up in your code"
