"""Checking a submission's cells, and scoring them against the labels of held-back rows."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa

from branchwork.errors import UserError
from branchwork.workloads.research.competition.cells import Floats, Ints, factorized, numbers, some, speller
from branchwork.workloads.research.competition.formulas import Array, OverRows
from branchwork.workloads.research.competition.labels import labels_for, needs_positive
from branchwork.workloads.research.competition.metrics import find_metric
from branchwork.workloads.research.competition.model import Competition
from branchwork.workloads.research.competition.options import CompetitionOptions
from branchwork.workloads.research.competition.split_rule import split_rule
from branchwork.workloads.research.competition.user_metric import labels_for_function, load_function
from branchwork.workloads.research.running.limits import Crash

_BLOCKS = 50
_STRETCHES = 20
"""Fewer than `_BLOCKS`, since errors that are close in time are alike."""
_FEWEST_STRETCHES = 5
_LARGEST = 1e60
"""Beyond this, squared errors overflow in the statistics."""


class Scorer:
    """One metric, on one competition. Line `i` of any predictions is for the training row `rows[i]`.

    Args:
        competition: Its labels and sample.
        score: A metric's name, `module:function` or `file.py:function`.
        base: The campaign's folder.

    Raises:
        UserError: The metric is unknown, or does not suit the labels or the sample.
    """

    def __init__(self, competition: Competition, score: str, base: Path) -> None:
        named = find_metric(score)
        function = None if named else load_function(score, base)
        try:
            if named:
                labels = labels_for(named, competition)
            else:
                assert function is not None
                labels = labels_for_function(function, score, competition)
        except UserError as error:
            raise UserError(f"workload.score: {score} {error}") from None
        self._competition, self._labels = competition, labels.values
        self.metric, self.classes = labels.metric, labels.classes
        self._joint = self.metric.joint if function or self.metric.kind == "distribution" else None
        self.is_classification = bool(self.classes) or self.metric.kind == "list"

    @property
    def wants_labels(self) -> bool:
        """Whether the submission holds labels of one target, which are best blended by probabilities.csv."""
        return len(self._competition.targets) == 1 and (self.metric.kind == "label" or bool(self.metric.top))

    @property
    def about(self) -> str:
        """For the model: what the metric is, and what each predicted column must hold."""
        metric, columns = self.metric, self._competition.predicted
        mean = ", averaged over the columns" if len(columns) > 1 and not self._joint else ""
        better = {"maximize": "; higher is better", "minimize": "; lower is better", None: ""}[metric.goal]
        subject = f"Each of the columns {some(columns)}" if len(columns) > 1 else f"The column {columns[0]!r}"
        return f"The score is {metric.title}{mean}{better}. {subject} must hold {self._content()}."

    def _content(self) -> str:
        metric, targets = self.metric, self._competition.targets
        target = repr(targets[0]) if len(targets) == 1 else "its target"
        alike = all(classes == self.classes[0] for classes in self.classes)
        if metric.kind == "distribution":
            return "the probability of its class, so that each row sums to 1"
        if self._competition.classes:
            return "the probability of its class"
        if metric.kind == "probability":
            positive = repr(self.classes[0][-1]) if alike else "the positive class"
            return f"the probability, from 0 to 1, that {target} is {positive}"
        if metric.kind == "label":
            listed = f" ({some(self.classes[0], 20)})" if alike else ""
            positive = f"; {self.classes[0][-1]!r} is positive" if alike and needs_positive(metric) else ""
            return f"a class of {target}{listed}, not a probability{positive}"
        if metric.kind == "list":
            labels = f"up to {metric.top} labels, the likeliest first," if metric.top else "the row's labels,"
            return f"{labels} with spaces between them"
        if metric.kind == "text":
            return f"a text in the form of {target}"
        bound = {None: "", 0: " above 0, not its logarithm", 1: " of 0 or more, not its logarithm"}
        return f"the prediction of {target}: a number{bound[metric.log_offset]}"

    def checked(self, predictions: pa.Table) -> pa.Table:
        """The table with its labels spelled as the data spells them. Raises Crash for an unfit cell."""
        values = self.read(predictions)
        if self.metric.kind == "label":
            for name, classes, codes in zip(self._competition.predicted, self.classes, values.T, strict=True):
                position = predictions.column_names.index(name)
                predictions = predictions.set_column(position, name, pa.array(classes).take(codes))
        return predictions

    def read(self, predictions: pa.Table) -> Array:
        """The predicted columns, with each label as its position in `classes`. Raises Crash as `checked`."""
        names = self._competition.predicted
        if self.metric.kind in ("list", "text"):
            return np.column_stack([np.asarray(predictions[name]) for name in names])
        if self.metric.kind == "label":
            pairs = zip(names, self.classes, strict=True)
            return np.column_stack([_class_positions(predictions, name, classes) for name, classes in pairs])
        values = np.column_stack([self._numbers(predictions, name) for name in names])
        if self.metric.kind == "distribution" and not values.any(axis=1).all():
            raise Crash("submission.csv has a row in which the probability of every class is 0")
        return values

    def _numbers(self, predictions: pa.Table, name: str) -> Floats:
        values, metric = numbers(predictions[name]), self.metric
        _require(abs(values) < _LARGEST, predictions, name, "a finite number")
        # A metric of the order alone takes any numbers, as on Kaggle.
        if metric.kind in ("probability", "distribution") and metric.goal != "maximize":
            _require((values >= 0) & (values <= 1 + 1e-6), predictions, name, "a probability from 0 to 1")
        if metric.log_offset is not None:
            holds, bound = (values >= 0, "of 0 or more") if metric.log_offset else (values > 0, "above 0")
            _require(holds, predictions, name, f"a number {bound}, since the metric takes its logarithm")
        return values

    def value(self, rows: Sequence[int], predictions: pa.Table) -> float:
        """The metric. Raises Crash for unfit predictions, and UserError if the labels leave it undefined."""
        return self.value_of(np.asarray(rows), self.read(predictions))

    def value_of(self, rows: Ints, values: Array) -> float:
        """As `value`, for predictions in the form that `read` gives."""
        return float(np.mean([whole for whole, _ in self._columns(rows, values)]))

    def scores(self, rows: Sequence[int], predictions: pa.Table, options: CompetitionOptions) -> list[float]:
        """Jackknife pseudo-values, one for each block of rows, whose mean is the metric.

        Their spread gives the metric's standard error. The blocks depend only on the set of rows, so the
        lists of two solutions can be paired. A block without which a column's metric is undefined adds
        nothing to the spread. Raises as `value` does.
        """
        positions = np.asarray(rows)
        blocks = self._blocks(np.sort(positions), options)
        count = blocks.max() + 1
        columns = []
        for whole, over in self._columns(positions, self.read(predictions)):
            without = np.full(count, np.nan)
            for block in range(count if count > 1 else 0):
                with suppress(Crash):
                    without[block] = over((blocks != block).astype(float))
            defined, pseudo = np.isfinite(without), np.full(count, whole)
            if defined.any():
                changes = without[defined] - whole
                pseudo[defined] += (count - 1) * (changes.mean() - changes)
            columns.append(pseudo)
        return [float(score) for score in np.mean(columns, axis=0)]

    def _columns(self, rows: Ints, values: Array) -> list[tuple[float, OverRows]]:
        """Each column's metric where it is defined, with the function that gives it over sorted rows."""
        order = np.argsort(rows)
        y, p = self._labels[rows[order]], values[order]
        if self._joint:
            overs = [self._joint(y, p)]
        else:
            overs = [
                self.metric.formula(*map(np.ascontiguousarray, pair)) for pair in zip(y.T, p.T, strict=True)
            ]
        if defined := [(whole, over) for over in overs if np.isfinite(whole := over(np.ones(len(rows))))]:
            return defined
        if self.metric.goal is None:
            raise Crash(f"{self.metric.title} returned no finite number for these predictions")
        raise UserError(
            f"workload.score: {self.metric.title} is undefined on {len(rows):,} held-back rows, "
            "since they all have the same label; it needs more rows of the other labels"
        )

    def _blocks(self, rows: Ints, options: CompetitionOptions) -> Ints:
        """The block of each of these sorted rows."""
        rule = split_rule(self._competition, options)
        units = np.unique(rule.units[rows], return_inverse=True)[1]
        count = units.max() + 1
        if rule.by_time and count >= _FEWEST_STRETCHES:
            return np.asarray(units * min(count, _STRETCHES) // count)
        if rule.by_time:
            units, count = np.arange(len(rows)), len(rows)
        # RandomState, unlike Generator, gives the same numbers in every version of NumPy.
        return np.asarray(np.random.RandomState(0).permutation(count)[units] % _BLOCKS)


def _class_positions(predictions: pa.Table, name: str, classes: list[str]) -> Ints:
    texts, codes = factorized(predictions[name])
    spell, position = speller(classes), {label: index for index, label in enumerate(classes)}
    found = np.array([position.get(spell(text), -1) for text in texts], np.int64)[codes]
    wanted = f"one of the classes {some(classes, 20)}, not a probability or a code for the class"
    _require(found >= 0, predictions, name, wanted)
    return found


def _require(holds: Array, predictions: pa.Table, name: str, wanted: str) -> None:
    if not holds.all():
        cell = predictions[name][int(holds.argmin())].as_py()
        example = f"{cell!r:.60}" if cell else "an empty cell, which is how pandas writes NaN"
        raise Crash(
            f"in submission.csv, each cell of {name!r} must hold {wanted}, "
            f"but {(~holds).sum():,} of {len(holds):,} do not, such as {example}"
        )
