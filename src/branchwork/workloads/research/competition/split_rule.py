"""Which rows are held back together, so that they differ from the rest as the real test does."""

from dataclasses import dataclass
from weakref import finalize

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from branchwork.errors import UserError, suggestion
from branchwork.workloads.research.competition.cells import Floats, Ints
from branchwork.workloads.research.competition.columns import (
    comparable,
    count_distinct,
    is_missing,
    shared_columns,
    without_missing,
)
from branchwork.workloads.research.competition.model import Competition
from branchwork.workloads.research.competition.options import CompetitionOptions
from branchwork.workloads.research.competition.times import holds_dates, may_hold_times, readings

FEWEST_UNITS = 3
_CLOCK = r"[T ]\d\d?:.*"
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
    orders = [_ranks(times) for times in readings(train[options.order])]
    if not orders or not np.array_equal(orders[0], orders[-1]):
        fault = (
            "dates in which the day or the month could be first" if orders else "neither dates nor numbers"
        )
        raise UserError(
            f"workload.competition.order: {options.order!r} holds {fault}; "
            "write its cells as numbers, or as dates such as 2024-01-31"
        )
    times, how = orders[0], f"by time, the latest in {options.order!r}"
    if options.group is not None:
        groups = _groups(train[options.group])
        latest = np.zeros(groups.max() + 1, np.int64)
        np.maximum.at(latest, groups, times)
        times, how = latest[groups], f"{how} and in whole groups of {options.group!r}"
    return SplitRule(times, f"{how}, as asked", by_time=True)


def _from_the_test(competition: Competition) -> SplitRule:
    train, test = competition.train, competition.test
    shared = [name for name in shared_columns(test, train) if name not in competition.targets]
    dated = [_with_whole_date(table.select(shared)) for table in (train, test)]
    later = {
        name: times for name in dated[0].column_names if (times := _earlier_times(name, *dated)) is not None
    }
    if later:
        name = max(later, key=lambda name: later[name].max())
        how = f"by time, the latest in {name!r}, because the real test comes after all training rows"
        return SplitRule(later[name], how, by_time=True)
    columns = {f"groups of {name!r}": (train[name], test[name]) for name in shared}
    for name in shared:
        if holds_dates(train[name]):
            days = (pc.replace_substring_regex(table[name], _CLOCK, "") for table in (train, test))
            columns[f"days of {name!r}"] = tuple(days)
    unseen = {
        title: _groups(pair[0])
        for title, pair in columns.items()
        if _has_new_groups(*pair, 0.2) and _has_new_groups(*_spelled_alike(*pair), 0.2)
    }
    if unseen:
        title = min(unseen, key=lambda title: len(np.unique(unseen[title])))
        return SplitRule(unseen[title], f"in whole {title}, because the real test has almost only new ones")
    ids = {*competition.ids, *competition.id_columns.values()}
    if names := [name for name in shared if name not in ids]:
        rows, others = joined(train.select(names)), joined(test.select(names))
        if _has_new_groups(rows, others, 0) and _has_new_groups(*_rows_spelled_alike(train, test, names), 0):
            how = "with their exact copies, because the real test holds almost no copies of training rows"
            return SplitRule(_groups(rows), how)
    return SplitRule(np.arange(len(train)))


def _groups(column: pa.ChunkedArray) -> Ints:
    """A row with a missing value is a group of its own."""
    codes = np.asarray(pc.index_in(column, pc.unique(column)), np.int64)
    return np.where(is_missing(column), len(codes) + np.arange(len(codes)), codes)


def _spelled_alike(train: pa.ChunkedArray, test: pa.ChunkedArray) -> tuple[pa.ChunkedArray, pa.ChunkedArray]:
    """The two with one text for each value, since different programs may have saved the tables.

    If the day or the month could come first in dates, they are read in the way that gives fewer values.
    """
    both = pa.chunked_array([*train.chunks, *test.cast(train.type).chunks])
    if holds_dates(train) and (times := readings(both)):
        texts = pa.chunked_array([_ranks(min(times, key=lambda each: len(np.unique(each))))]).cast(both.type)
    else:
        texts = pc.utf8_lower(comparable(both))
    texts = pc.if_else(is_missing(both), both, texts)
    return texts[: len(train)], texts[len(train) :]


def _rows_spelled_alike(
    train: pa.Table, test: pa.Table, names: list[str]
) -> tuple[pa.ChunkedArray, pa.ChunkedArray]:
    ours, theirs = zip(*(_spelled_alike(train[name], test[name]) for name in names), strict=True)
    return joined(pa.table(list(ours), names)), joined(pa.table(list(theirs), names))


def _has_new_groups(train: pa.ChunkedArray, test: pa.ChunkedArray, least_share: float) -> bool:
    """Whether values repeat among the training rows, and yet the test has almost none of them.

    If the test were drawn at random, about as many of its rows would have a known value as training rows
    share theirs with another.
    """
    first = train[:_FIRST_ROWS]
    if count_distinct(first) == len(first):
        return False
    test = without_missing(test)

    def known(values: pa.ChunkedArray) -> int:
        return int(np.asarray(pc.is_in(test, pc.unique(values))).sum())

    if known(first) > len(test) / 10:
        return False
    sizes = np.bincount(_groups(train))
    share = sizes[sizes > 1].sum() / len(train)
    expected = share * len(test)
    enough = count_distinct(without_missing(train)) >= FEWEST_UNITS and share >= least_share and expected >= 5
    return bool(enough and known(train) <= expected / 10)


def _with_whole_date(table: pa.Table) -> pa.Table:
    """If the year, the month and perhaps the day have a column each, add one that joins them."""
    names = {name.lower(): name for name in table.column_names}
    if not {"year", "month"} <= names.keys():
        return table
    parts = [names[part] for part in ("year", "month", "day") if part in names]
    dates = pc.binary_join_element_wise(*(table[name].cast(pa.string()) for name in parts), "-")
    return table if "-".join(parts) in table.column_names else table.append_column("-".join(parts), dates)


def _earlier_times(name: str, train: pa.Table, test: pa.Table) -> Ints | None:
    """The order of the training rows, if this column holds times and the test's come after them."""
    if not may_hold_times(name, train[name]):
        return None
    both = pa.chunked_array([*train[name].chunks, *test[name].cast(train[name].type).chunks])
    for times in readings(both):
        before, after = times[: len(train)], times[len(train) :]
        after = after[np.isfinite(after)]
        if len(after) and after.min() >= before.max() < after.max():
            ranks = _ranks(before)
            if ranks.max() + 1 >= FEWEST_UNITS:
                return ranks
    return None


def _ranks(times: Floats) -> Ints:
    return np.asarray(np.unique(times, return_inverse=True)[1], np.int64)
