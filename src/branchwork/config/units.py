"""Durations and sizes, read as people type them."""

import re
from typing import Annotated

from pydantic import BeforeValidator, ByteSize, TypeAdapter, ValidationError

from branchwork.config.base import checked_by
from branchwork.errors import UserError

_UNITS = {
    name: length
    for length, names in {
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86400: "d day days",
    }.items()
    for name in names.split()
}
_PART = re.compile(rf"(\d+(?:\.\d+)?)\s*({'|'.join(_UNITS)})(?![a-z])\s*")
_CLOCK = re.compile(r"(\d+):([0-5]\d):([0-5]\d)")


def seconds(duration: str) -> float:
    """`90m`, `1h30m`, `1.5 hours` or `01:30:00`. A bare `90` or `1:30` is ambiguous, and refused."""
    text = duration.strip().lower()
    if clock := _CLOCK.fullmatch(text):
        total = 3600.0 * int(clock[1]) + 60 * int(clock[2]) + int(clock[3])
    elif not _PART.sub("", text):
        total = sum(float(amount) * _UNITS[unit] for amount, unit in _PART.findall(text))
    else:
        total = 0
    if total <= 0:
        raise UserError(f"{duration!r} is not a duration; write it like 45s, 90m, 1h30m or 01:30:00")
    return total


def spell_seconds(total: float) -> str:
    """The inverse of `seconds`, to the nearest second: `1h30m`."""
    minutes, second = divmod(round(total), 60)
    hours, minute = divmod(minutes, 60)
    return "".join(f"{n}{unit}" for n, unit in ((hours, "h"), (minute, "m"), (second, "s")) if n) or "0s"


def size_in_bytes(size: str) -> int:
    """`512MB` or `2GiB`. A bare number is ambiguous, and refused."""
    try:
        if size.rstrip()[-1:].isalpha() and (total := TypeAdapter(ByteSize).validate_python(size)):
            return int(total)
    except ValidationError:
        pass
    raise UserError(f"{size!r} is not a size; write it like 512MB or 2GiB")


# Both stay text, which the Prefect UI can show in a form.
Duration = Annotated[str, BeforeValidator(checked_by(seconds))]
Size = Annotated[str, BeforeValidator(checked_by(size_in_bytes))]
