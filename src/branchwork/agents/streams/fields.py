"""From an agent's document to a stream's row: flat fields that each keep one type and shape."""

import json
import math
from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple

from pydantic import JsonValue

from branchwork.agents.arguments import as_point
from branchwork.agents.protocol import Document
from branchwork.config.space import Choice, Params, Range, Space
from branchwork.errors import UserError

Row = dict[str, Any]
Kind = Literal["number", "boolean", "string"]

_KINDS: dict[type, Kind] = {int: "number", float: "number", bool: "boolean", str: "string"}


class Form(NamedTuple):
    """A field's type and shape. The type is unknown while it has held nothing but None."""

    kind: Kind | None
    shape: tuple[int, ...]

    def __str__(self) -> str:
        return f"a {self.kind}" if not self.shape else f"{self.kind or 'value'}s of shape {list(self.shape)}"


_SCALAR_FORMS = {cls: Form(kind, ()) for cls, kind in _KINDS.items()}


class Columns:
    """The fields of one stream. The first row names them, and any of them may be None in any row."""

    def __init__(self) -> None:
        self.forms: dict[str, Form | None] = {}

    def admit(self, row: Row) -> None:
        """Note the types and shapes of a row's fields.

        Raises:
            UserError: A field is new, is missing, or has changed its type or shape. Nothing is noted then.
        """
        if self.forms and (odd := sorted(row.keys() ^ self.forms.keys())):
            raise UserError(f"the field {odd[0]!r} is {'new' if odd[0] in row else 'missing'}")
        forms = {}
        for name, value in row.items():
            was, now = self.forms.get(name), form_of(name, value)
            if was and now and was != now and (was.shape != now.shape or (was.kind and now.kind)):
                raise UserError(f"the field {name!r} held {was}, and now holds {now}")
            forms[name] = was if was and (was.kind or not now) else now
        self.forms = forms


def form_of(name: str, value: Any) -> Form | None:
    """The type and shape of a field's value; None for None. Raises a UserError for a ragged array."""
    if value is None:
        return None
    if not isinstance(value, list):
        return _SCALAR_FORMS[type(value)]
    forms = [form for item in value if (form := form_of(name, item))]
    kinds, shapes = {form.kind for form in forms} - {None}, {form.shape for form in forms}
    if len(kinds) > 1 or len(shapes) > 1:
        raise UserError(f"the field {name!r} is an array whose items differ in type or length")
    return Form(next(iter(kinds), None), (len(value), *next(iter(shapes), ())))


def flatten(document: Document, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The names and values of a document's fields: `{"a": {"b": 1}}` has the field `a.b`."""
    for key, value in document.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", _plain(f"{prefix}{key}", value)


def _plain(name: str, value: Any) -> Any:
    """The value in the types that JSON has, with None for NaN and infinity."""
    if hasattr(value, "tolist"):  # NumPy's and PyTorch's arrays and scalars
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [_plain(name, item) for item in value]
    if value is not None and type(value) not in _KINDS:
        raise UserError(f"the field {name!r} holds a {type(value).__name__}, not numbers, booleans or text")
    return None if isinstance(value, float) and not math.isfinite(value) else value


def checked_point(space: Space, x: object, fixed: Params) -> Params:
    """An agent's point, with the `fixed` values in place of its own, and without inactive parameters."""
    if not isinstance(x, Mapping):
        raise UserError(f"a point is a mapping of names to values, not {x!r:.60}")
    try:
        return as_point(space, {**x, **fixed})
    except UserError as error:
        raise UserError(f"its point does not fit the space: {error}") from None


def point_fields(space: Space, x: Mapping[str, JsonValue] | None, prefix: str = "x") -> Row:
    """One field a parameter, None if inactive. Choices not all of one plain type are held as JSON text."""
    values = {name: json.dumps(x[name]) if _is_mixed(space[name]) else x[name] for name in x} if x else {}
    return {f"{prefix}.{name}": values.get(name) for name in space}


def point_of(space: Space, row: Row) -> Params:
    """The inverse of `point_fields`."""
    return {
        name: json.loads(value) if _is_mixed(dimension) else value
        for name, dimension in space.items()
        if (value := row[f"x.{name}"]) is not None
    }


def _is_mixed(dimension: Range | Choice) -> bool:
    """Whether a column of one plain type could not tell its values apart."""
    if isinstance(dimension, Range):
        return False
    kinds = {_KINDS.get(type(choice)) for choice in dimension.choices}
    return len(kinds) > 1 or None in kinds or len(set(dimension.choices)) < dimension.size  # 1 and 1.0
