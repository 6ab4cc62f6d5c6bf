"""The usual metrics of competitions, by name."""

import re
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from branchwork.config.metric_names import Goal
from branchwork.errors import UserError, suggestion
from branchwork.workloads.research.competition import formulas as f

Kind = Literal["number", "probability", "distribution", "label", "list", "text"]
"""What a predicted column holds. The columns of a distribution are the probabilities of rival classes."""
Constant = Literal["mean", "median", "relative median", "commonest", "positive"]


@dataclass(frozen=True)
class Metric:
    title: str
    goal: Goal | None
    kind: Kind
    formula: f.Formula
    """Of one column. With several, the metric is the mean over them."""
    constant: Constant = "mean"
    """The best prediction that is the same for every row."""
    joint: f.Formula | None = None
    """Of all columns at once: for a distribution, and for a user's function."""
    log_offset: int | None = None
    """If errors are measured between logarithms: what is added to a number before its logarithm is taken."""
    top: int | None = None
    """How many labels of a list count."""
    positive: str | None = None
    """The positive class, if the user named it."""


def _error(title: str, formula: f.Formula, constant: Constant = "mean", offset: int | None = None) -> Metric:
    return Metric(title, "minimize", "number", formula, constant, log_offset=offset)


def _of_labels(title: str, formula: f.Formula, constant: Constant = "commonest") -> Metric:
    return Metric(title, "maximize", "label", formula, constant)


_SQUARED = f.mean_of(lambda y, p: (y - p) ** 2)
_CORRECT = f.mean_of(lambda y, p: y == p)
_LOG_LOSS = Metric("the log loss", "minimize", "probability", f.mean_of(f.binary_log_loss))

METRICS = {
    "rmse": _error("the root mean squared error", f.mean_of(lambda y, p: (y - p) ** 2, 0.5)),
    "mse": _error("the mean squared error", _SQUARED),
    "mae": _error("the mean absolute error", f.mean_of(lambda y, p: abs(y - p)), "median"),
    "rmsle": _error(
        "the root mean squared error of log(1 + value)",
        f.mean_of(lambda y, p: (np.log1p(y) - np.log1p(p)) ** 2, 0.5),
        offset=1,
    ),
    "log_rmse": _error(
        "the root mean squared error of log(value)",
        f.mean_of(lambda y, p: (np.log(y) - np.log(p)) ** 2, 0.5),
        offset=0,
    ),
    "mape": _error(
        "the mean of |prediction - label| / |label|",
        f.mean_of(lambda y, p: abs((y - p) / y)),
        "relative median",
    ),
    "smape": _error(
        "the mean of 200 |prediction - label| / (|prediction| + |label|)",
        f.mean_of(f.symmetric_percentage),
        "median",
    ),
    "r2": Metric("the coefficient of determination, R²", "maximize", "number", f.r2),
    "pearson": Metric("Pearson's correlation", "maximize", "number", f.pearson),
    "spearman": Metric("Spearman's rank correlation", "maximize", "number", f.spearman),
    "gini": Metric("the normalized Gini coefficient", "maximize", "probability", f.gini),
    "auc": Metric("the area under the ROC curve", "maximize", "probability", f.auc),
    "average_precision": Metric("the average precision", "maximize", "probability", f.average_precision),
    "logloss": replace(_LOG_LOSS, joint=f.mean_of(f.class_log_loss)),
    "columnwise_logloss": _LOG_LOSS,
    "brier": Metric(
        "the Brier score",
        "minimize",
        "probability",
        _SQUARED,
        joint=f.mean_of(lambda y, p: ((y - p) ** 2).sum(axis=1)),
    ),
    "accuracy": _of_labels("the accuracy", _CORRECT),
    "balanced_accuracy": _of_labels("the mean recall of the classes", f.from_counts(f.balanced_accuracy)),
    "f1": _of_labels("the F1 score", f.from_counts(f.f1_binary), "positive"),
    "f1_macro": _of_labels("the mean F1 score of the classes", f.from_counts(f.f1_macro)),
    "f1_micro": _of_labels("the micro-averaged F1 score, which equals the accuracy", _CORRECT),
    "f1_weighted": _of_labels("the F1 score of the classes, weighted by size", f.from_counts(f.f1_weighted)),
    "f1_samples": Metric(
        "the mean of each row's F1 score", "maximize", "list", f.mean_of(f.f1_of_lists), "commonest"
    ),
    "mcc": _of_labels("Matthews' correlation coefficient", f.from_counts(f.matthews)),
    "qwk": _of_labels("the quadratic weighted kappa", f.quadratic_kappa),
}

_OTHER_NAMES = {
    "rmse": "root_mean_squared_error root_mean_square_error mcrmse",
    "mse": "mean_squared_error",
    "mae": "mean_absolute_error mcmae",
    "rmsle": "root_mean_squared_log_error root_mean_squared_logarithmic_error mcrmsle",
    "log_rmse": "rmse_log rmse_of_logs",
    "mape": "mean_absolute_percentage_error",
    "smape": "symmetric_mean_absolute_percentage_error",
    "r2": "r_squared r² coefficient_of_determination",
    "pearson": "pearsonr pearson_correlation",
    "spearman": "spearmanr spearman_correlation mcspearman",
    "gini": "normalized_gini normalised_gini gini_coefficient normalized_gini_coefficient",
    "auc": "roc_auc auc_roc auroc area_under_the_roc_curve mcauc macro_auc roc_auc_ovr",
    "average_precision": "ap pr_auc auc_pr auprc",
    "logloss": "cross_entropy binary_logloss multiclass_logloss multi_logloss mlogloss logarithmic_loss",
    "columnwise_logloss": "mean_columnwise_logloss mclogloss",
    "brier": "brier_score_loss",
    "accuracy": "acc categorization_accuracy classification_accuracy",
    "f1": "binary_f1 f1_binary",
    "f1_macro": "macro_f1",
    "f1_micro": "micro_f1",
    "f1_weighted": "weighted_f1",
    "f1_samples": "samples_f1",
    "mcc": "matthews matthews_corrcoef matthews_correlation matthews_correlation_coefficient",
    "qwk": "quadratic_weighted_kappa quadratic_kappa",
}


def _bare(name: str) -> str:
    return re.sub(r"[\s_^-]", "", name.lower()).removesuffix("score")


_BY_SPELLING = {
    _bare(other): name for name in METRICS for other in [name, *_OTHER_NAMES.get(name, "").split()]
}


def find_metric(score: str) -> Metric | None:
    """The metric that `score` names, or None for a user's function. `auc(yes)` names the positive class too.

    Raises:
        UserError: No metric has that name.
    """
    name, _, positive = score.strip().partition("(")
    if ":" in name:
        return None
    bare = _bare(name)
    if match := re.fullmatch(r"(?:map|meanaverageprecision)(?:@|at)?([1-9]\d*)", bare):
        k = int(match[1])
        title = f"the mean average precision at {k}"
        return Metric(title, "maximize", "list", f.mean_of(f.precision_at(k)), "commonest", top=k)
    if bare in ("map", "map@k", "mapk"):
        raise UserError(f"workload.score: {score!r} needs the number of guesses that count, as in map@3")
    known = _BY_SPELLING.get(bare) or _BY_SPELLING.get(re.sub("^(mean)?columnwise", "", bare))
    if known is None:
        hint = suggestion(name.lower(), [*METRICS, "map@3", "file.py:function"])
        raise UserError(f"workload.score: unknown metric {score!r}; {hint}")
    return replace(METRICS[known], positive=positive.removesuffix(")")) if positive else METRICS[known]


def goal_of(score: str) -> Goal | None:
    """Which way is better, or None for a user's function. Raises a UserError for an unknown name."""
    metric = find_metric(score)
    return metric.goal if metric else None
