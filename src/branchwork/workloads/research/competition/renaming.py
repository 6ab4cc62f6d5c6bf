"""New ids and file names for training rows whose own would give their labels away."""

import hashlib
import posixpath
import re
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from branchwork.workloads.research.competition.columns import DATE, all_match, replaced
from branchwork.workloads.research.competition.ids import identifying_columns
from branchwork.workloads.research.competition.label_leaks import names_reveal
from branchwork.workloads.research.competition.model import Competition
from branchwork.workloads.research.competition.row_files import NamedFiles
from branchwork.workloads.research.competition.times import may_hold_times


def with_neutral_names(
    competition: Competition, named: Sequence[NamedFiles], keep: Collection[str | None]
) -> Competition:
    """The competition with its rows' files placed, and with numbers for any names that tell labels.

    Args:
        competition: As it was read.
        named: Its columns that name files.
        keep: Columns by which the user groups or orders rows. They are renamed only if they name files.
    """
    train, test, ids = competition.train, competition.test, list(competition.id_columns.values())
    labels = [train[name] for name in competition.targets[:10]]
    notes = list(competition.notes)

    def tells(name: str) -> bool:
        if not any(names_reveal(train[name], each) for each in labels):
            return False
        notes.append(f"The column {name!r} gives the labels away, so the training rows get new values in it")
        return True

    columns = []
    for files in named:
        train_keys, test_keys = files.train.keys, files.test.keys
        if not all_match(train[files.name], DATE) and tells(files.name):
            old = train_keys + ([] if files.name in ids else test_keys)
            extensions = {posixpath.splitext(path)[1] for path in files.paths}
            renamed = _numbered(old, test_keys, labels[0], extensions)
            train_keys, test_keys = renamed[: len(train)], renamed[len(train) :] or test_keys
            train = replaced(train, files.name, pa.array([k and files.train.head + k for k in train_keys]))
            if files.name not in ids:
                test = replaced(test, files.name, pa.array([k and files.test.head + k for k in test_keys]))
        columns.append(files.placed(labels, train_keys, test_keys))
    skipped = {*keep, *(files.name for files in named)}
    for name in identifying_columns(competition):
        if name not in skipped and not may_hold_times(name, train[name]) and tells(name):
            renamed = _numbered(train[name].to_pylist(), test[name].to_pylist(), labels[0], ())
            train = replaced(train, name, pa.array(renamed))
    return replace(competition, train=train, test=test, file_columns=tuple(columns), notes=tuple(notes))


def _numbered(
    names: Sequence[str], taken: Sequence[str], labels: pa.Array, extensions: Collection[str]
) -> list[str]:
    """A number for each name, above any in `taken`, with its extension if that is in `extensions`.

    The labels seed the order, so it is the same at every reading, and a candidate cannot undo it.
    """
    digest = hashlib.sha256("\n".join(labels.to_pylist()).encode()).digest()
    start = 1 + max((int(found[0]) for name in taken if (found := re.match(r"\d{1,15}", name))), default=0)
    different = list(dict.fromkeys(filter(None, names)))
    order = np.random.default_rng(list(digest)).permutation(len(different))
    new = {"": ""}
    for name, number in zip(different, order, strict=True):
        extension = posixpath.splitext(name)[1]
        new[name] = f"{start + number}{extension if extension in extensions else ''}"
    return [new[name] for name in names]
