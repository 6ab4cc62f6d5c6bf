"""Which columns of the sample say what row a line is for, and matching rows by them."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from branchwork.errors import UserError
from branchwork.workloads.research.competition.columns import (
    comparable,
    count_distinct,
    is_among,
    replaced,
    shared_columns,
)
from branchwork.workloads.research.competition.model import Competition
from branchwork.workloads.research.competition.names import find_name, words

_MOST_EXAMPLE_ROWS = 20


def find_ids(sample: pa.Table, test: pa.Table, targets: Sequence[str]) -> dict[str, str | None]:
    """The sample's id columns, each with the test's name for it. None if only the sample has it.

    Args:
        sample: The sample submission.
        test: The test table, without labels.
        targets: The training table's columns that may be targets.
    """
    others = [
        name for name in sample.column_names if name in test.column_names or not find_name(name, targets)
    ]
    if shared := {name: found for name in others if (found := find_name(name, test.column_names))}:
        return dict(shared)
    first = sample.column_names[0]
    if sample.num_columns == 1:
        return {}
    if first not in others and not is_id_name(first):
        return {name: _same_values(sample[name], test) for name in others if is_id_name(name)}
    is_fraction = pc.any(pc.match_substring_regex(sample[first], r"^0\.\d*[1-9]")).as_py()
    if not is_id_name(first) and (is_fraction or count_distinct(sample[first]) <= len(sample) / 2):
        return {}  # the first of several columns of predictions
    return {first: _same_values(sample[first], test)}


def is_id_name(name: str) -> bool:
    return words(name)[-1:] == ["id"]


def identifying_columns(competition: Competition) -> list[str]:
    """The columns of both tables that tell each training row from the others, and are meant to."""
    train, ids = competition.train, competition.id_columns.values()
    names = [name for name in shared_columns(competition.test, train) if name in ids or is_id_name(name)]
    return [name for name in names if count_distinct(train[name]) == len(train)]


def _same_values(ids: pa.Array, test: pa.Table) -> str | None:
    """The column of `test` that holds the most of `ids`, if it holds over half of them."""
    unique = [name for name in test.column_names if count_distinct(test[name][:1000]) == min(len(test), 1000)]
    shares = {name: is_among(comparable(ids), comparable(test[name])).mean() for name in unique}
    return max((name for name in shares if shares[name] > 0.5), key=shares.__getitem__, default=None)


def row_keys(table: pa.Table, columns: Iterable[str], name: str) -> pa.Array:
    """One text for each row that tells it from the others. Raises UserError if two rows have the same."""
    columns = list(columns)
    keys = pc.binary_join_element_wise(*(pc.utf8_trim_whitespace(table[each]) for each in columns), ", ")
    if count_distinct(keys) < len(keys):
        counts = pc.value_counts(keys)
        repeated = counts.field("values").filter(pc.greater(counts.field("counts"), 1))[0].as_py()
        raise UserError(
            f"{name} has several rows whose {', '.join(columns)} is {repeated!r:.80}; "
            "each row needs its own id, so remove or renumber the repeats"
        )
    return keys


def positions(keys: pa.Array, among: pa.Array) -> pa.Array:
    """Where each key is among the others, or null. 007 and 7.0 match 7 unless that confuses two of them."""
    found = pc.index_in(keys, among)
    if found.null_count and all(
        count_distinct(comparable(each)) == count_distinct(each) for each in (keys, among)
    ):
        return pc.index_in(comparable(keys), comparable(among))
    return found


def is_an_excerpt(sample: pa.Table, test: pa.Table, id_columns: Mapping[str, str]) -> bool:
    """Whether the sample shows the format on just a few of the test's rows."""
    is_short = len(sample) <= _MOST_EXAMPLE_ROWS and len(sample) < len(test) / 2
    known = (is_among(comparable(sample[name]), comparable(test[own])) for name, own in id_columns.items())
    return is_short and bool(id_columns) and all(map(np.all, known))


def in_order_of_sample(
    test: pa.Table, sample: pa.Table, id_columns: Mapping[str, str], names: tuple[str, str]
) -> pa.Table:
    """The test's rows in the order of the sample's lines, with the ids spelled as the sample spells them.

    Raises UserError if the two, which messages call by `names`, are not about the same rows.
    """
    test_name, sample_name = names
    remedy = "if either is the wrong file, name the right one in competition.test or competition.sample"
    if id_columns:
        theirs, ours = (
            row_keys(sample, id_columns, sample_name),
            row_keys(test, id_columns.values(), test_name),
        )
        for keys, others, has, lacks in ((theirs, ours, *names[::-1]), (ours, theirs, *names)):
            if len(absent := keys.filter(positions(keys, others).is_null())):
                raise UserError(
                    f"{has} has {len(absent):,} ids that {lacks} lacks, such as {absent[0].as_py()!r:.80}; "
                    f"{remedy}"
                )
        order = positions(theirs, ours)
        if not np.array_equal(order, np.arange(len(test))):
            test = test.take(order)
        for name, column in id_columns.items():
            test = replaced(test, column, sample[name])
    elif len(test) != len(sample):
        raise UserError(
            f"{sample_name} has {len(sample):,} rows and {test_name} has {len(test):,}, and they share no id "
            f"column; {remedy}"
        )
    return test
