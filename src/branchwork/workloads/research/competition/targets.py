"""Which columns of the training table the sample asks for, and which rows have labels in them."""

from collections.abc import Sequence
from os.path import commonprefix
from unicodedata import normalize

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from branchwork.errors import UserError, suggestion
from branchwork.workloads.research.competition.cells import meaning
from branchwork.workloads.research.competition.columns import (
    MISSING,
    all_match,
    as_numbers,
    is_among,
    replaced,
    without_missing,
)
from branchwork.workloads.research.competition.ids import is_id_name
from branchwork.workloads.research.competition.names import find_name, listed, squeezed


def named_targets(names: Sequence[str], train: pa.Table) -> list[str]:
    """The columns that `competition.target` names. Raises UserError for one that is not there."""
    for name in names:
        if not find_name(name, train.column_names):
            raise UserError(
                f"competition.target: the training table has no column {name!r}; "
                f"{suggestion(name, train.column_names):.300}"
            )
    return [find_name(name, train.column_names) or name for name in names]


def find_targets(
    train: pa.Table, predicted: Sequence[str], candidates: Sequence[str], *, named: bool
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The targets, and the label of each predicted column if there is one for each class.

    Args:
        train: The training table.
        predicted: The sample's columns, but for its ids.
        candidates: The columns of `train` that may be targets.
        named: Whether the user has said that `candidates` are the targets.

    Raises:
        UserError: If no column, or more than one, could be what the sample asks for.
    """
    same = [found for name in predicted if (found := find_name(name, candidates))]
    if len(set(same)) == len(predicted) and not (named and len(same) < len(candidates)):
        return tuple(same), ()
    if not named:
        candidates = [name for name in candidates if not is_id_name(name)]
    if len(predicted) == len(candidates) and (named or len(predicted) == 1):
        rest = (name for name in candidates if name not in same)
        return tuple(find_name(name, candidates) or next(rest) for name in predicted), ()
    fits = {name: classes for name in candidates if (classes := _classes(train[name], predicted))}
    if len(fits) == 1 and not (named and len(candidates) > 1):
        [(target, classes)] = fits.items()
        return (target,), classes
    asks = f"the sample submission asks for {listed(predicted)}"
    if len(candidates) == 1:
        labels = listed(sorted(pc.unique(train[candidates[0]]).to_pylist()))
        raise UserError(
            f"{asks}, which are neither columns of the training table nor the classes in {candidates[0]!r} "
            f"({labels}); name the columns to predict in competition.target, or correct the sample's header"
        )
    if named:
        raise UserError(
            f"competition.target names {listed(candidates)}, but {asks}; name one column for each"
        )
    if not candidates:
        raise UserError(
            f"the target is unknown: {asks}, and the training table has no such column, nor one that the "
            "test lacks; name the column to predict in competition.target, or the table that has it in "
            "competition.labels"
        )
    raise UserError(
        f"the target is ambiguous: {asks}, which could be any of {listed(fits or candidates)} in the "
        "training table; name the column to predict in competition.target"
    )


def _classes(cells: pa.Array, predicted: Sequence[str]) -> tuple[str, ...]:
    """The label that each column stands for, if every label has a column: `Class_1` stands for 1."""
    values = pc.unique(pc.utf8_trim_whitespace(cells))
    labels = [label for label in values.to_pylist() if label]
    if len(predicted) < 2 or not labels or len(labels) > 2 * len(predicted) + len(MISSING):
        return ()
    required = without_missing(values).to_pylist() if as_numbers(values) is not None else labels
    shared = len(commonprefix(list(predicted)))  # noqa: RUF071
    for form in (str, meaning, squeezed):
        by_key = {form(label): label for label in labels}
        for cut in range(shared + 1):
            names = [name[cut:] for name in predicted]
            keys = list(map(form, names))
            if len(set(keys)) == len(keys) and set(map(form, required)) <= set(keys):
                return tuple(by_key.get(key, name) for key, name in zip(keys, names, strict=True))
    return ()


def labelled_rows(train: pa.Table, targets: Sequence[str], known: Sequence[str]) -> pa.Table:
    """The rows that have every label, with one spelling for each label.

    `NA` and the like are a missing label among numbers, unless they are `known` from the sample, and a class
    among words.
    """
    keep = np.ones(len(train), dtype=bool)
    for name in targets:
        cells = pc.utf8_trim_whitespace(train[name])
        is_numeric = as_numbers(pc.unique(cells)) is not None
        missing = ["", *(set(MISSING).difference(known) if is_numeric else ())]
        keep &= ~is_among(cells, pa.array(missing))
        train = replaced(train, name, one_spelling(cells, known))
    return train if keep.all() else train.filter(keep)


def one_spelling(labels: pa.Array, known: Sequence[str]) -> pa.Array:
    """1 for pandas' 1.0 among whole numbers, the sample's True for TRUE, and one form of each accent."""
    values = without_missing(pc.unique(labels))
    if all_match(values, r"^-?\d+(\.0+)?$"):
        return pc.replace_substring_regex(labels, r"\.0+$", "")
    if all_match(values, "(?i)^(true|false)$"):
        example = next((label for label in known if label.lower() in ("true", "false")), "True")
        if example.isupper():
            return pc.utf8_upper(labels)
        return pc.utf8_lower(labels) if example.islower() else pc.utf8_title(labels)
    texts = pc.unique(labels)
    return pa.array([normalize("NFC", text) for text in texts.to_pylist()]).take(pc.index_in(labels, texts))
