"""The first experiment of a competition: a program that predicts the best constant."""

from branchwork.workloads.research.competition.labels import needs_positive
from branchwork.workloads.research.competition.model import Competition
from branchwork.workloads.research.competition.program_text import literal, program
from branchwork.workloads.research.competition.scoring import Scorer

_RELATIVE_MEDIAN = """values = sorted(map(float, labels))
    weights = list(itertools.accumulate(1 / abs(value) for value in values))
    return next(value for value, weight in zip(values, weights) if weight >= weights[-1] / 2)"""
_COMMONEST_WORDS = """counts = collections.Counter(word for label in labels for word in label.split())
    return " ".join(word for word, _ in counts.most_common({top}))"""


def constant_solution(competition: Competition, scorer: Scorer) -> str:
    """The source of a `main.py` that needs only the standard library."""
    metric, columns = scorer.metric, competition.predicted
    targets = competition.targets * len(columns) if competition.classes else competition.targets
    settings = ""
    if needs_positive(metric) or metric.kind == "distribution":
        classes = scorer.classes[0] if competition.classes else [each[-1] for each in scorer.classes]
        settings = f"CLASSES = {literal(dict(zip(columns, classes, strict=True)))}\n"
        share = "labels.count(CLASSES[column]) / len(labels)"
        body = f"return {'CLASSES[column]' if metric.kind == 'label' else share}"
    elif metric.kind == "list":
        body = _COMMONEST_WORDS.format(top=metric.top or 1)
    elif metric.log_offset == 1:
        body = "return math.expm1(statistics.fmean(math.log1p(float(label)) for label in labels))"
    elif metric.log_offset == 0:
        body = "return statistics.geometric_mean(map(float, labels))"
    else:
        body = {
            "mean": "return statistics.fmean(map(float, labels))",
            "median": "return statistics.median(map(float, labels))",
            "relative median": _RELATIVE_MEDIAN,
            "commonest": "return statistics.mode(labels)",
        }[metric.constant]
    modules = [name for name in ("collections", "itertools", "math", "statistics") if f"{name}." in body]
    return program(
        "constant",
        imports="".join(f"import {name}\n" for name in modules),
        targets=literal(dict(zip(columns, targets, strict=True))),
        settings=settings,
        body=body,
    )
