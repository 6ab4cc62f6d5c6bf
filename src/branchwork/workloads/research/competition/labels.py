"""A competition's labels in the form that a metric takes, once the metric is seen to suit them."""

from dataclasses import dataclass, replace

import numpy as np

from branchwork.errors import UserError
from branchwork.workloads.research.competition import formulas
from branchwork.workloads.research.competition.cells import classes_in, meaning, numbers, some, speller
from branchwork.workloads.research.competition.metrics import METRICS, Metric
from branchwork.workloads.research.competition.model import Competition

FEW_CLASSES = 20
_NEGATIVE_AND_POSITIVE = [
    (0, 1),
    (-1, 1),
    ("no", "yes"),
    ("n", "y"),
    ("f", "t"),
    ("neg", "pos"),
    ("negative", "positive"),
    ("absent", "present"),
    ("absence", "presence"),
]


@dataclass(frozen=True)
class Labels:
    metric: Metric
    """Its kind is what the sample's columns hold in this competition."""
    values: formulas.Array
    """A row for each training row, and a column for each predicted column. A class is given by its position
    in `classes`, and a probability is 0 or 1."""
    classes: tuple[list[str], ...] = ()
    """Of each target, if it has classes. Where one is positive, it is the last."""


def labels_for(metric: Metric, competition: Competition) -> Labels:
    """Raises a UserError, which does not name the metric, if it does not suit the labels or the sample."""
    if metric.positive is not None and metric.kind != "probability" and metric.constant != "positive":
        raise UserError("has no positive class; leave out the brackets")
    if competition.classes:
        return _for_class_columns(metric, competition)
    if metric.kind in ("list", "text"):
        columns = [np.asarray(competition.train[target]) for target in competition.targets]
        return Labels(metric, np.column_stack(columns))
    if metric.kind == "number":
        return Labels(
            metric, np.column_stack([_numbers(metric, competition, t) for t in competition.targets])
        )
    found = [classes_in(competition.train[target]) for target in competition.targets]
    counts = [len(classes) for classes, _ in found]
    if metric.formula is formulas.gini and max(counts) > 2:
        return labels_for(replace(metric, kind="number"), competition)
    if len(found) > 1 and metric is METRICS["f1_macro"] and max(counts) == 2:
        metric = METRICS["f1"]
    if len(found) > 1 and metric in (METRICS["f1_micro"], METRICS["f1_weighted"]):
        raise UserError("is for a single target; choose f1_macro, or a function of your own")
    for index, (target, (classes, codes)) in enumerate(zip(competition.targets, found, strict=True)):
        _check_classes(metric, competition, target, classes)
        if needs_positive(metric) and _positive(metric, target, classes) == classes[0]:
            found[index] = classes[::-1], 1 - codes
    values = np.column_stack([codes for _, codes in found])
    if metric.kind == "probability" and metric.joint and (values.sum(axis=1) == 1).all():
        metric = replace(metric, kind="distribution")
    return Labels(metric, values, tuple(classes for classes, _ in found))


def needs_positive(metric: Metric) -> bool:
    return metric.kind == "probability" or metric.constant == "positive"


def _for_class_columns(metric: Metric, competition: Competition) -> Labels:
    if metric.kind != "probability":
        raise UserError(
            f"does not suit the sample, which has a column for each class ({some(competition.classes)}); "
            "choose logloss, auc or brier"
        )
    target = competition.targets[0]
    present, codes = classes_in(competition.train[target])
    _check_classes(metric, competition, target, present)
    spelled = list(map(speller(present), competition.classes))
    values = np.array([[label == column for column in spelled] for label in present], np.int8)[codes]
    rivals = metric.joint and len(spelled) > 1
    return Labels(replace(metric, kind="distribution") if rivals else metric, values, (spelled,))


def _numbers(metric: Metric, competition: Competition, target: str) -> formulas.Array:
    values = numbers(competition.train[target])
    rules = [(np.isfinite(values), "numbers", "a metric of classes, such as accuracy or logloss")]
    if metric.log_offset is not None:
        allowed = values >= 0 if metric.log_offset else values > 0
        rules.append(
            (allowed, "labels of 0 or more" if metric.log_offset else "labels above 0", "rmse or mae")
        )
    if metric.constant == "relative median":
        rules.append((values != 0, "labels other than 0", "smape or mae"))
    for holds, needs, instead in rules:
        if not holds.all():
            cell = competition.train[target][int(holds.argmin())].as_py()
            raise UserError(f"needs {needs}, but {target!r} holds {cell!r:.60}; choose {instead}")
    if values.min() == values.max():
        raise UserError(f"needs labels that differ, but {target!r} is always {values[0]:g}; check the target")
    return values


def _check_classes(metric: Metric, competition: Competition, target: str, classes: list[str]) -> None:
    if len(classes) < 2:
        raise UserError(f"needs two classes, but {target!r} holds only {some(classes)}; check the target")
    values = numbers(competition.train[target])
    numeric = np.isfinite(values).all()
    if numeric and len(classes) > FEW_CLASSES and ((values % 1).any() or len(classes) > len(values) / 2):
        raise UserError(
            f"is for classes, but {target!r} holds {len(classes):,} different numbers; choose rmse or mae"
        )
    if metric.formula is formulas.quadratic_kappa and not numeric:
        raise UserError(
            f"needs classes that are numbers, to know their order, but {target!r} holds {some(classes)}; "
            "choose a function of your own"
        )


def _positive(metric: Metric, target: str, classes: list[str]) -> str:
    if len(classes) > 2:
        remedy = (
            "choose f1_macro, f1_micro or f1_weighted"
            if metric.kind == "label"
            else "the sample has no column for each, so choose a metric of labels, such as accuracy"
        )
        raise UserError(
            f"is for two classes, but {target!r} has {len(classes):,} ({some(classes)}); {remedy}"
        )
    if metric.positive is not None:
        if (named := speller(classes)(metric.positive)) not in classes:
            raise UserError(f"names a class that {target!r} lacks; it holds {some(classes)}")
        return named
    for negative, positive in classes, classes[::-1]:
        if (meaning(negative), meaning(positive)) in _NEGATIVE_AND_POSITIVE:
            return positive
    raise UserError(
        f"needs to know which class of {target!r} is positive, {classes[0]!r} or {classes[1]!r}; "
        f"add it in brackets, as in {'f1' if metric.kind == 'label' else 'auc'}({classes[1]})"
    )
