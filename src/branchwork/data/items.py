"""An item in the form in which splits hold it, and the limits on its size."""

import datetime
import hashlib
import json
import unicodedata
from collections.abc import Callable, Iterable
from decimal import Decimal
from typing import Any, NamedTuple, TypeAlias
from uuid import UUID

from branchwork.errors import UserError

Item: TypeAlias = Any
"""Any JSON value; most often an object."""

MAX_ITEM_BYTES = 16 * 2**20
MAX_DEPTH = 100
TOO_LARGE = f"the item is over {MAX_ITEM_BYTES >> 20} MiB; keep large content in files of its own"
TOO_DEEP = f"the item is nested more than {MAX_DEPTH} levels deep"


class EncodedItem(NamedTuple):
    """An item as one line of JSON, which takes a fraction of the memory of its objects."""

    line: bytes
    identity: bytes
    """The same for identical items, whatever the order of their fields or the encoding of accents."""
    group: bytes
    """Rows with the same value stay in one split. Without a group field, it is `identity` or a repeat's."""
    key: Any = None
    """The item's class for a stratified split, or its date or number for a split by order."""


RowKey: TypeAlias = Callable[[Item], Any]


def make_rows(
    located: Iterable[tuple[str, Item]], group: str | None, key: RowKey | None = None
) -> list[EncodedItem]:
    """Rows for items that each come with their place, which an error then names."""
    rows = []
    for place, item in located:
        try:
            rows.append(_make_row(item, group, key))
        except RecursionError:
            raise UserError(f"{place}: {TOO_DEEP}") from None
        except (TypeError, ValueError) as error:
            raise UserError(f"{place}: {error}") from None
    return rows


def _make_row(item: Item, group: str | None, key: RowKey | None) -> EncodedItem:
    line = _utf8(_AS_GIVEN.encode(item))
    if len(line) > MAX_ITEM_BYTES:
        raise ValueError(TOO_LARGE)
    # Counting brackets spares nearly every item the walk.
    if line.count(b"{") + line.count(b"[") > MAX_DEPTH and _depth(item) > MAX_DEPTH:
        raise ValueError(TOO_DEEP)
    identity = identity_of(item)
    together = identity if group is None else _hash(field_label(item, group, "group"))
    return EncodedItem(line, identity, together, key(item) if key else None)


def identity_of(item: Item) -> bytes:
    """The hash that `EncodedItem.identity` holds."""
    return _hash(_CANONICAL.encode(item))


def field_label(item: Item, field: str, purpose: str) -> str:
    """A field's value as text, so that 7, 7.0 and "7 " are equal. `purpose` is a verb for the error."""
    if not isinstance(item, dict) or field not in item:
        fields = ", ".join(map(repr, item)) if isinstance(item, dict) else "none"
        raise ValueError(f"there is no field {field!r} to {purpose} by (its fields: {fields})")
    value = item[field]
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    label = value.strip() if isinstance(value, str) else _CANONICAL.encode(value)
    if value is None or not label:
        raise ValueError(f"the {purpose} field {field!r} is empty")
    return label


def _depth(item: Item) -> int:
    depth, level = 0, [item]
    while containers := [value for value in level if isinstance(value, dict | list | tuple)]:
        depth += 1
        level = [v for c in containers for v in (c.values() if isinstance(c, dict) else c)]
    return depth


def _as_json(value: object) -> object:
    """Parquet's types that JSON lacks, as text that loses nothing, and NumPy's values as Python's."""
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, Decimal | UUID | datetime.timedelta):
        return str(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"a value of type {type(value).__name__} cannot be written as JSON")


def _utf8(text: str) -> bytes:
    # Half of a surrogate pair has no UTF-8 form; Python's escape for it is also JSON's.
    return text.encode(errors="backslashreplace")


def _hash(text: str) -> bytes:
    return hashlib.sha256(_utf8(unicodedata.normalize("NFC", text))).digest()


_AS_GIVEN = json.JSONEncoder(ensure_ascii=False, check_circular=False, default=_as_json)
_CANONICAL = json.JSONEncoder(ensure_ascii=False, sort_keys=True, check_circular=False, default=_as_json)
