"""Which rows are held back together, so that they differ from the rest as the real test does."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime
from weakref import finalize

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from branchwork.data.keys import number_or_date
from branchwork.errors import UserError, suggestion
from branchwork.workloads.research.competition.cells import Floats, Ints, distinct
from branchwork.workloads.research.competition.model import Competition
from branchwork.workloads.research.competition.options import CompetitionOptions

FEWEST_UNITS = 3
_TIME_WORDS = {"date", "datetime", "time", "timestamp", "dt", "ts", "epoch", "period", "era", "season"}
_TIME_WORDS |= {"year", "yr", "quarter", "month", "week", "day", "hour", "yearmonth"}
_YEAR_LAST = re.compile(r"(\d\d?)([-/.])(\d\d?)\2(\d{4})(.*)")
_MISSING = ("", "NA", "N/A", "NaN", "nan", "NaT", "null", "NULL")
_FIRST_ROWS = 20_000
"""Most columns are ruled out on this many rows, which is quick."""


@dataclass(frozen=True)
class SplitRule:
    units: Ints
    """For each training row, a number that it shares with the rows that must stay with it."""
    how: str = ""
    """In words that follow "held back". Empty if each row stands alone."""
    by_time: bool = False
    """Whether a higher unit is later."""


_rules: dict[tuple[int, str | None, str | None], SplitRule] = {}


def split_rule(competition: Competition, options: CompetitionOptions) -> SplitRule:
    """By the user's `group` or `order`, and else by how the test differs from the training rows.

    Raises:
        UserError: The options name no column, or `order` holds neither dates nor numbers.
    """
    key = id(competition), options.group, options.order
    if key not in _rules:
        given = options.group is not None or options.order is not None
        _rules[key] = _from_options(competition.train, options) if given else _from_the_test(competition)
        finalize(competition, _rules.pop, key, None)
    return _rules[key]


def joined(table: pa.Table) -> pa.ChunkedArray:
    """Each row's cells as one text."""
    columns = [column.cast(pa.large_string()) for column in table.columns]
    return pc.binary_join_element_wise(*columns, pa.scalar("\x1f", pa.large_string()))


def _from_options(train: pa.Table, options: CompetitionOptions) -> SplitRule:
    for key, name in ("group", options.group), ("order", options.order):
        if name is not None and name not in train.column_names:
            hint = suggestion(name, train.column_names)
            raise UserError(f"workload.competition.{key}: the training table has no column {name!r}; {hint}")
    if options.order is None:
        return SplitRule(_groups(train[options.group]), f"in whole groups of {options.group!r}, as asked")
    readings = [_ranks(times) for times in _times(train[options.order])]
    if not readings or not np.array_equal(readings[0], readings[-1]):
        fault = (
            "dates in which the day or the month could be first" if readings else "neither dates nor numbers"
        )
        raise UserError(
            f"workload.competition.order: {options.order!r} holds {fault}; "
            "write its cells as numbers, or as dates such as 2024-01-31"
        )
    times, how = readings[0], f"by time, the latest in {options.order!r}"
    if options.group is not None:
        groups = _groups(train[options.group])
        latest = np.zeros(groups.max() + 1, np.int64)
        np.maximum.at(latest, groups, times)
        times, how = latest[groups], f"{how} and in whole groups of {options.group!r}"
    return SplitRule(times, f"{how}, as asked", by_time=True)


def _from_the_test(competition: Competition) -> SplitRule:
    train, test = competition.train, competition.test
    shared = [name for name in test.column_names if name in train.column_names]
    shared = [name for name in shared if name not in competition.targets]
    later = {name: times for name in shared if (times := _earlier_times(name, train, test)) is not None}
    if later:
        name = max(later, key=lambda name: later[name].max())
        how = f"by time, the latest in {name!r}, because the real test comes after all training rows"
        return SplitRule(later[name], how, by_time=True)
    unseen = {name: _groups(train[name]) for name in shared if _has_new_groups(train[name], test[name], 0.2)}
    if unseen:
        name = min(unseen, key=lambda name: len(np.unique(unseen[name])))
        how = f"in whole groups of {name!r}, because the real test has almost only new values of it"
        return SplitRule(unseen[name], how)
    if features := [name for name in shared if name not in competition.ids]:
        rows = joined(train.select(features))
        if _has_new_groups(rows, joined(test.select(features)), 0):
            how = "with their exact copies, because the real test holds almost no copies of training rows"
            return SplitRule(_groups(rows), how)
    return SplitRule(np.arange(len(train)))


def _groups(column: pa.ChunkedArray) -> Ints:
    """A row with a missing value is a group of its own."""
    codes = np.asarray(pc.index_in(column, pc.unique(column)), np.int64)
    return np.where(_is_missing(column), len(codes) + np.arange(len(codes)), codes)


def _is_missing(column: pa.ChunkedArray) -> np.typing.NDArray[np.bool_]:
    return np.asarray(pc.is_in(column, pa.array(_MISSING, column.type)))


def _has_new_groups(train: pa.ChunkedArray, test: pa.ChunkedArray, least_share: float) -> bool:
    """Whether values repeat among the training rows, and yet the test has almost none of them.

    If the test were drawn at random, about as many of its rows would have a known value as training rows
    share theirs with another.
    """
    first = train[:_FIRST_ROWS]
    if pc.count_distinct(first).as_py() == len(first):
        return False
    test = test.filter(~_is_missing(test))

    def known(values: pa.ChunkedArray) -> int:
        return int(np.asarray(pc.is_in(test, pc.unique(values))).sum())

    if known(first) > len(test) / 10:
        return False
    sizes = np.bincount(_groups(train))
    share = sizes[sizes > 1].sum() / len(train)
    expected = share * len(test)
    enough = np.count_nonzero(sizes) >= FEWEST_UNITS and share >= least_share and expected >= 5
    return bool(enough and known(train) <= expected / 10)


def _earlier_times(name: str, train: pa.Table, test: pa.Table) -> Ints | None:
    """The order of the training rows, if this column holds times and the test's come after them."""
    words = {word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)}
    first = next((text for text in train[name][:100].to_pylist() if text not in _MISSING), "")
    is_date = isinstance(number_or_date(first), datetime) or _YEAR_LAST.fullmatch(first)
    if not is_date and not words & _TIME_WORDS:
        return None
    both = pa.chunked_array([*train[name].chunks, *test[name].cast(train[name].type).chunks])
    for times in _times(both):
        before, after = times[: len(train)], times[len(train) :]
        after = after[np.isfinite(after)]
        if len(after) and after.min() >= before.max() < after.max():
            ranks = _ranks(before)
            if ranks.max() + 1 >= FEWEST_UNITS:
                return ranks
    return None


def _ranks(times: Floats) -> Ints:
    return np.asarray(np.unique(times, return_inverse=True)[1], np.int64)


def _times(column: pa.ChunkedArray) -> list[Floats]:
    """Each way to read the whole column as numbers or dates. A missing value is the earliest."""
    texts, codes = distinct(column)
    readings = []
    for year_first in r"\4-\1-\3\5", r"\4-\3-\1\5":
        times, rewritten = [], False
        for text in texts:
            if match := _YEAR_LAST.fullmatch(text):
                text, rewritten = match.expand(year_first), True
            if (time := _time(text)) is None:
                break
            times.append(time)
        else:
            readings.append(np.array(times)[codes])
        if not rewritten:
            break
    return readings


def _time(text: str) -> float | None:
    if text in _MISSING:
        return -np.inf
    value = number_or_date(re.sub(r" (?=\d:)", " 0", text))
    if isinstance(value, datetime):
        return value.replace(tzinfo=value.tzinfo or UTC).timestamp()
    return None if value is None else float(value)
