"""Reading a column as points in time: numbers, or dates in the usual forms."""

import re
from contextlib import suppress
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa

from branchwork.data.keys import number_or_date
from branchwork.workloads.research.competition.cells import Floats, factorized
from branchwork.workloads.research.competition.columns import MISSING, without_missing
from branchwork.workloads.research.competition.names import words

_TIME_WORDS = {"date", "datetime", "time", "timestamp", "dt", "ts", "t", "epoch", "period", "era", "season"}
_TIME_WORDS |= {"year", "yr", "quarter", "month", "week", "day", "hour", "yearmonth", "step", "timestep"}
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_YEAR_LAST = re.compile(r"(\d\d?|[A-Za-z]{3,9})[-/. ](\d\d?|[A-Za-z]{3,9})[-/., ]+(\d{4}|\d\d)([T ].*)?")
_CLOCK = re.compile(r"(?<= )(\d\d?)(:[\d:.]+)(?: ?([AP]M))?", re.IGNORECASE)


def may_hold_times(name: str, column: pa.ChunkedArray) -> bool:
    """Whether the column starts with a date, or has a name such as `week_number`."""
    return holds_dates(column) or any({word, word.removesuffix("s")} & _TIME_WORDS for word in words(name))


def holds_dates(column: pa.ChunkedArray) -> bool:
    """Whether its first value is a date."""
    text = next(iter(without_missing(column[:100]).to_pylist()), "")
    return any(isinstance(number_or_date(_year_first(text, first)), datetime) for first in (False, True))


def readings(column: pa.ChunkedArray) -> list[Floats]:
    """Each way to read the whole column: none, one, or two if the day or the month could come first.

    A missing value is the earliest.
    """
    for kind in pa.float64(), pa.timestamp("us"):
        with suppress(pa.ArrowInvalid):
            times = np.asarray(column.cast(kind)).astype(float)
            return [np.where(np.isnan(times), -np.inf, times)]
    texts, codes = factorized(column)
    found = []
    for day_first in (False, True) if any(map(_YEAR_LAST.fullmatch, texts)) else (False,):
        with suppress(ValueError):
            found.append(np.array([_time(text, day_first) for text in texts])[codes])
    return found


def _time(text: str, day_first: bool) -> float:
    if text in MISSING:
        return -np.inf
    value = number_or_date(_year_first(text, day_first))
    if value is None:
        raise ValueError(text)
    if isinstance(value, datetime):
        return value.replace(tzinfo=value.tzinfo or UTC).timestamp()
    return float(value)


def _year_first(text: str, day_first: bool) -> str:
    """A date such as 1/31/24 9:30 PM or 31-Jan-2024, in the form 2024-1-31 21:30."""
    if match := _YEAR_LAST.fullmatch(text):
        first, second, year, clock = match.groups("")
        day, month = (first, second) if day_first else (second, first)
        if month[:3].lower() in _MONTHS:
            month = str(_MONTHS.index(month[:3].lower()) + 1)
        century = "" if len(year) == 4 else "20" if year < "69" else "19"  # as strptime reads %y
        text = f"{century}{year}-{month}-{day}{clock}"
    return _CLOCK.sub(_in_24_hours, text, 1)


def _in_24_hours(match: re.Match[str]) -> str:
    hour, rest, half = match.groups("")
    return f"{int(hour) % 12 + 12 * (half.upper() == 'PM') if half else int(hour):02}{rest}"
