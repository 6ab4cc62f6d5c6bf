"""A metric that is a function of the user's, called as `function(y_true, y_pred)`."""

import sys
import warnings
from collections.abc import Callable
from dataclasses import replace
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from branchwork.config.plugins import find_object
from branchwork.errors import UserError
from branchwork.workloads.research.competition.cells import classes_in, numbers
from branchwork.workloads.research.competition.formulas import Array, OverRows
from branchwork.workloads.research.competition.labels import FEW_CLASSES, Labels, labels_for
from branchwork.workloads.research.competition.metrics import Kind, Metric
from branchwork.workloads.research.competition.model import Competition
from branchwork.workloads.research.running.limits import Crash

Function = Callable[[Array, Array], Any]
_TRIAL_ROWS = 1000


def file_of(score: str, base: Path) -> Path | None:
    """The file that `file.py:function` names, or that `module:function` would name in `base`."""
    module = score.partition("(")[0].strip().rpartition(":")[0]
    name = module if module.endswith(".py") else f"{module.replace('.', '/')}.py"
    return base / Path(name).expanduser() if module else None


def load_function(score: str, base: Path) -> Function:
    """`module:function` or `file.py:function`. Raises a UserError if it cannot be loaded."""
    name = score.partition("(")[0].strip()
    file, _, attribute = name.rpartition(":")
    if file.endswith(".py") and (path := file_of(score, base)):
        spec = spec_from_file_location("branchwork_user_metric", path)
        assert spec is not None
        assert spec.loader is not None
        module = sys.modules[spec.name] = module_from_spec(spec)
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))
        try:
            spec.loader.exec_module(module)
            found = getattr(module, attribute)
        except Exception as error:
            raise UserError(f"workload.score: cannot load {name}: {type(error).__name__}: {error}") from error
    else:
        found = find_object(name, {}, base, "workload.score")
    if not callable(found):
        raise UserError(f"workload.score: {name} is not a function")
    function: Function = found
    return function


def labels_for_function(function: Function, score: str, competition: Competition) -> Labels:
    """The labels and the sample tell what is predicted, and a trial call whether fractions are allowed.

    Raises a UserError, which does not name the function, if it fails when given the labels as predictions.
    """
    name, _, positive = score.strip().partition("(")
    found = [classes_in(competition.train[target])[0] for target in competition.targets]
    kind = _kind(competition, found)

    def wrapped(kind: Kind) -> Labels:
        def formula(y: Array, p: Array) -> OverRows:
            y, p = _arguments(labels, y, p, by_class=bool(competition.classes))
            return lambda w: _call(function, y[w > 0], p[w > 0])

        metric = Metric(f"the function {name}", None, kind, formula, positive=positive[:-1] or None)
        if kind in ("label", "text"):
            metric = replace(metric, constant="commonest")
        labels = labels_for(replace(metric, joint=formula) if competition.classes else metric, competition)
        return replace(labels, metric=replace(labels.metric, joint=formula))

    labels = wrapped(kind)
    if fault := _fault(labels, 0):
        raise UserError(f"failed when it was given the labels as predictions: {fault}")
    if kind == "number" and not (labels.values % 1).any():
        if _fault(labels, np.where(labels.values == labels.values.max(), -0.25, 0.25)):
            return wrapped("label")
        if max(map(len, found)) <= FEW_CLASSES:
            return replace(labels, classes=tuple(found))
    return labels


def _kind(competition: Competition, classes: list[list[str]]) -> Kind:
    if competition.classes:
        return "probability"
    if all(np.isfinite(numbers(competition.train[target])).all() for target in competition.targets):
        return "number"
    examples = [competition.sample[name] for name in competition.predicted]
    if max(map(len, classes)) == 2 and all(np.isfinite(numbers(column)).all() for column in examples):
        return "probability"
    listed = all(set(cells.to_pylist()) <= set(known) for cells, known in zip(examples, classes, strict=True))
    return "label" if listed and max(map(len, classes)) <= FEW_CLASSES else "text"


def _arguments(labels: Labels, y: Array, p: Array, *, by_class: bool) -> tuple[Array, Array]:
    """As scikit-learn takes them: one column is a vector, and class columns are in the labels' order."""
    if labels.metric.kind == "distribution" and by_class:
        classes = _typed(labels.classes[0])
        return classes[y.argmax(axis=1)], p[:, np.argsort(classes)]
    if labels.metric.kind == "label":
        typed = [_typed(classes) for classes in labels.classes]
        y, p = (np.column_stack([each[codes[:, i]] for i, each in enumerate(typed)]) for codes in (y, p))
    return (y[:, 0], p[:, 0]) if y.shape[1] == 1 else (y, p)


def _typed(classes: list[str]) -> Array:
    values = numbers(pa.chunked_array([classes]))
    if not np.isfinite(values).all():
        words = np.char.lower(classes)
        return words == "true" if set(words) == {"false", "true"} else np.array(classes)
    return values if (values % 1).any() else values.astype(int)


def _call(function: Function, y: Array, p: Array) -> float:
    try:
        with warnings.catch_warnings(action="ignore"):
            return float(function(y, p))
    except Exception as error:
        raise Crash(f"the metric raised {type(error).__name__}: {error!s:.300}") from error


def _fault(labels: Labels, shift: Array | float) -> str | None:
    """What the function raises on some of the labels, among them each class, if they are also predicted."""
    y = labels.values
    p = y + shift if np.any(shift) else y
    rows = np.arange(0, len(y), max(len(y) // _TRIAL_ROWS, 1))
    if labels.metric.kind != "text":
        rows = np.union1d(rows, [*y.argmax(axis=0), *y.argmin(axis=0)])
    try:
        assert labels.metric.joint is not None
        labels.metric.joint(y[rows], p[rows])(np.ones(len(rows)))
    except Crash as crash:
        return str(crash)
    return None
