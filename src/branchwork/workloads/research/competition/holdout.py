"""Choosing the labelled rows to hold back: for the final test, for each fold, and for a cheap trial run."""

import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from branchwork.errors import UserError
from branchwork.workloads.research.competition.cells import Ints, classes_in, numbers
from branchwork.workloads.research.competition.model import Competition
from branchwork.workloads.research.competition.options import CompetitionOptions
from branchwork.workloads.research.competition.split_rule import FEWEST_UNITS, joined, split_rule

Mask = NDArray[np.bool_]

_SHARES = {"train": 0.65, "val": 0.175, "test": 0.175}
_FEWEST_ROWS = 20
_SMALL_TABLE, _SMALL_TABLE_WITH_MEDIA = 10_000, 500
_FOLDS = 5
_BINS = 10
_TEXT_FILES = (".txt", ".md", ".html", ".json")
_TRIAL_ROWS, _TRIAL_ROWS_WITH_MEDIA = 600, 200
_TRIAL_UNITS = 6
"""Of each class in a trial's training rows, and in all: enough for a solution's own five folds."""
_GOLDEN = (5**0.5 - 1) / 2


class Fold(NamedTuple):
    train_rows: list[int]
    test_rows: list[int]


def hold_back(
    competition: Competition, options: CompetitionOptions, is_classification: bool, seed: int
) -> dict[str, list[list[int]]]:
    """Items `[row, checksum]` under "train", "val" and "test". The checksum tells if the data has changed.

    Raises:
        UserError: There are too few rows, groups or times, the test would hold one class, or `group` or
            `order` is wrong.
    """
    if (count := len(competition.train)) < _FEWEST_ROWS:
        raise UserError(
            f"workload.competition: the training table has {count} rows, "
            f"and at least {_FEWEST_ROWS} are needed to hold some back"
        )
    rows = _Rows(competition, options, is_classification, range(count), seed)
    if len(rows.sizes) < FEWEST_UNITS:
        key, what = ("order", "times") if rows.by_time else ("group", "groups")
        raise UserError(
            f"workload.competition.{key}: training, validation and the test need {FEWEST_UNITS} different "
            f"{what}, but the rows have {len(rows.sizes)}; name another column"
        )
    train, val, test = rows.cut(list(_SHARES.values()))
    held = competition.train.select(competition.targets).take(rows.rows[test])
    if is_classification and all(len(column.unique()) == 1 for column in held.columns):
        raise UserError(
            f"workload.competition: all {len(held):,} rows that are held back for the test are of one class, "
            f"so it cannot compare solutions; other classes need more {'recent ' if rows.by_time else ''}rows"
        )
    lines = joined(competition.train).cast("large_binary")
    sums = [zlib.crc32(line) for chunk in lines.chunks for line in chunk.to_pylist()]
    parts = rows.for_training(train), rows.for_testing(val), rows.for_testing(test)
    return {name: [[row, sums[row]] for row in part] for name, part in zip(_SHARES, parts, strict=True)}


def folds(
    competition: Competition,
    options: CompetitionOptions,
    is_classification: bool,
    train: Sequence[int],
    val: Sequence[int],
    seed: int,
) -> list[Fold]:
    """The runs that validate one solution. Every seed tests the same set of rows, each of them once.

    Some rows are never tested: by time the earlier half, and else the only row or group of a class.
    """
    rows = _Rows(competition, options, is_classification, [*train, *val], seed)
    count = _fold_count(competition, options)
    if rows.by_time and count > 1:
        count = min(count, len(rows.sizes) - 1)
        parts = rows.cut([count, *[1] * count])
        pairs = [(np.any(parts[:index], axis=0), parts[index]) for index in range(1, count + 1)]
    elif (count := min(count, len(rows.sizes) - int(rows.only_of_class.sum()))) > 1:
        pairs = [(~part, part) for part in rows.cut([1] * count, skip=rows.only_of_class)]
    else:
        held = np.isin(rows.rows, val)
        pairs = [(~held, held)]
    return [Fold(rows.for_training(fit), rows.for_testing(held)) for fit, held in pairs]


def small_sample(
    competition: Competition,
    options: CompetitionOptions,
    is_classification: bool,
    rows: Sequence[int],
    seed: int,
) -> Fold | None:
    """A few of `rows`, for a run that only has to show a crash. None if that would save less than half."""
    pool = _Rows(competition, options, is_classification, rows, seed)
    if len(pool.sizes) < 2:
        return None
    fit, held = pool.cut([4, 1])
    count = _TRIAL_ROWS_WITH_MEDIA if _has_media(competition) else _TRIAL_ROWS
    fit, held = pool.few(fit, count, _TRIAL_UNITS, latest=True), pool.few(held, count // 4, 1)
    if fit.sum() + held.sum() > len(rows) / 2:
        return None
    return Fold(pool.for_training(fit), pool.for_testing(held))


def describe(competition: Competition, options: CompetitionOptions, is_classification: bool) -> str:
    """How rows are held back and why, for the user and the model."""
    rule, count = split_rule(competition, options), _fold_count(competition, options)
    how = rule.how or f"at random, stratified by {'class' if is_classification else 'the target'}"
    if count == 1:
        validation = "as many again for validation"
    else:
        kind = "successive periods, each predicted from the rows before it" if rule.by_time else "folds"
        validation = f"the rest are validated over {'up to ' if rule.how else ''}{count} {kind}"
    return f"Labelled rows are held back {how}: about a sixth for one final test, and {validation}."


def _fold_count(competition: Competition, options: CompetitionOptions) -> int:
    small = _SMALL_TABLE_WITH_MEDIA if _has_media(competition) else _SMALL_TABLE
    return options.folds or (_FOLDS if len(competition.train) <= small else 1)


def _has_media(competition: Competition) -> bool:
    """Whether rows name files other than texts, such as pictures or sound, which are slow to train on."""
    examples = (next(filter(None, column.train), ()) for column in competition.file_columns)
    return any(not file.name.lower().endswith(_TEXT_FILES) for files in examples for file in files)


class _Rows:
    """Some training rows, in units that stay whole. A part of them is a mask over `rows`."""

    def __init__(
        self,
        competition: Competition,
        options: CompetitionOptions,
        is_classification: bool,
        rows: Sequence[int],
        seed: int,
    ) -> None:
        rule = split_rule(competition, options)
        self.rows, self.by_time = np.sort(np.asarray(rows)), rule.by_time
        self._random = np.random.default_rng(seed)
        self._units = np.unique(rule.units[self.rows], return_inverse=True)[1]
        self.sizes = np.bincount(self._units)
        labels = competition.train.select(competition.targets).take(self.rows)
        strata = np.zeros(len(self.rows), np.int64)
        if is_classification:
            strata = _rarest_classes([classes_in(column)[1] for column in labels.columns])
        elif not rule.how:
            strata = np.argsort(np.argsort(numbers(labels[0]), kind="stable")) * _BINS // len(strata)
        self._classes = strata if is_classification else np.zeros_like(strata)
        self.only_of_class = np.zeros(len(self.sizes), bool)
        self._order = np.arange(len(self.sizes)) if self.by_time else self._stratified_order(strata)

    def _stratified_order(self, strata: Ints) -> Ints:
        """The units at random, but with each stratum spread evenly, so that any stretch has its share."""
        of_unit = np.full(len(self.sizes), strata.max())
        np.minimum.at(of_unit, self._units, strata)
        shuffled = self._random.permutation(len(of_unit))
        places = np.empty(len(of_unit))
        places[shuffled] = _occurrence(of_unit[shuffled])
        # Offsets that differ keep many small strata from all falling in the same part.
        places = (places + (0.5 + _GOLDEN * of_unit) % 1) / np.bincount(of_unit)[of_unit]
        classes, units = np.divmod(np.unique(self._classes * len(of_unit) + self._units), len(of_unit))
        alone = np.unique(units[np.bincount(classes)[classes] == 1])
        # Where labels that occur once are common, the real test has new ones too.
        if self.sizes[alone].sum() <= len(self.rows) / 10:
            self.only_of_class[alone], places[alone] = True, -1
        return np.argsort(places, kind="stable")

    def cut(self, shares: Sequence[float], skip: Mask | None = None) -> list[Mask]:
        """Parts as near to these shares of the rows as whole units allow, none of them empty."""
        order = self._order if skip is None else self._order[~skip[self._order]]
        sizes = self.sizes[order]
        middles = (sizes.cumsum() - sizes / 2) / sizes.sum()
        part_of, start = np.full(len(self.sizes), -1), 0
        for index, end in enumerate(np.searchsorted(middles, np.cumsum(shares) / sum(shares))):
            end = min(max(end, start + 1), len(order) - (len(shares) - 1 - index))
            part_of[order[start:end]], start = index, end
        return [part_of[self._units] == index for index in range(len(shares))]

    def few(self, part: Mask, count: int, units: int, *, latest: bool = False) -> Mask:
        """About `count` rows of a part, from `units` units or more, and as many of each class if it can."""
        order = self._order[np.isin(self._order, self._units[part])]
        if not self.by_time:
            order = self._random.permutation(order)
        elif latest:
            order = order[::-1]
        taken = np.isin(
            self._units, order[: max(np.searchsorted(self.sizes[order].cumsum(), count) + 1, units)]
        )
        others = self._random.permutation(np.flatnonzero(part & ~taken))
        candidates = np.concatenate([np.flatnonzero(taken), others])
        taken[candidates[_occurrence(self._classes[candidates]) < units]] = True
        return taken if self.by_time else np.isin(self._units, self._units[taken])

    def for_training(self, part: Mask) -> list[int]:
        """In the order of the file."""
        return [*map(int, self.rows[part])]

    def for_testing(self, part: Mask) -> list[int]:
        """Shuffled, so that a file that is sorted by label tells nothing; by time, only within one time."""
        chosen = self._random.permutation(np.flatnonzero(part))
        if self.by_time:
            chosen = chosen[np.argsort(self._units[chosen], kind="stable")]
        return [*map(int, self.rows[chosen])]


def _rarest_classes(targets: list[Ints]) -> Ints:
    """For each row, its rarest class in any target. Classes are numbered from the rarest up."""
    counts = [np.bincount(codes) for codes in targets]
    ranks = np.argsort(np.argsort(np.concatenate(counts), kind="stable"))
    starts = np.cumsum([0, *map(len, counts[:-1])])
    return np.asarray(np.min([ranks[start + codes] for start, codes in zip(starts, targets, strict=True)], 0))


def _occurrence(codes: Ints) -> Ints:
    """For each code, how many equal ones come before it."""
    order = np.argsort(codes, kind="stable")
    before = np.empty(len(codes), np.int64)
    before[order] = np.arange(len(codes)) - np.searchsorted(codes[order], codes[order])
    return before
