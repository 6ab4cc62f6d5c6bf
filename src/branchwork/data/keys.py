"""The value by which a row is stratified or ordered."""

import re
import unicodedata
from contextlib import suppress
from datetime import datetime
from decimal import Decimal, InvalidOperation

from branchwork.config.data import SplitOptions
from branchwork.data.items import Item, RowKey, field_label

_YEAR_FIRST = re.compile(r"(\d{4})([-/.])(\d\d?)(?:\2(\d\d?))?([T ].*)?")


def row_key(options: SplitOptions) -> RowKey | None:
    """What gives each row its `key`, if the options need one. It raises `ValueError` for a bad item."""
    if options.order is not None:
        return _Order(options.order)
    if (field := options.stratify) is not None:
        return lambda item: unicodedata.normalize("NFC", field_label(item, field, "stratify"))
    return None


class _Order:
    """Reads a field as a number or a date, and insists that all rows hold the same of the two."""

    def __init__(self, field: str) -> None:
        self._field, self._kind = field, ""

    def __call__(self, item: Item) -> Decimal | datetime:
        text = field_label(item, self._field, "order").strip('"')
        if (value := number_or_date(text)) is None:
            raise ValueError(
                f"the order field {self._field!r} holds {text!r:.60}, which is neither a number nor a date "
                "that starts with its year, such as 2024-01-31 or 2024-01-31T09:30"
            )
        if isinstance(value, Decimal):
            kind = "a number"
        else:
            kind = "a date with a time zone" if value.tzinfo else "a date with no time zone"
        self._kind = self._kind or kind
        if kind != self._kind:
            raise ValueError(
                f"the order field {self._field!r} holds {kind}, and in earlier rows {self._kind}"
            )
        return value


def number_or_date(text: str) -> Decimal | datetime | None:
    with suppress(InvalidOperation):
        return number if (number := Decimal(text)).is_finite() else None
    if match := _YEAR_FIRST.fullmatch(text):
        year, _, month, day, time = match.groups("")
        with suppress(ValueError):
            return datetime.fromisoformat(f"{year}-{month:0>2}-{day or 1:0>2}{time.replace(' UTC', 'Z')}")
    return None
