"""Blending solutions by their out-of-fold predictions, after Caruana et al., "Ensemble selection" (2004)."""

import inspect
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from branchwork.config.metric_names import Goal
from branchwork.workloads.research.code import Code
from branchwork.workloads.research.competition.cells import classes_in, meaning, numbers, speller
from branchwork.workloads.research.competition.formulas import Array
from branchwork.workloads.research.competition.model import Competition
from branchwork.workloads.research.competition.program_text import literal, program
from branchwork.workloads.research.competition.scoring import Scorer
from branchwork.workloads.research.running.limits import Crash

_STEPS = 8
"""The most that the whole weights may sum to. Finer weights would fit the noise."""
_MOST_MEMBERS = 5
_DIGITS = 12
"""Probabilities are rounded to this before they are compared, so that equal ones stay equal."""

_MEAN = """\
tables = [[[{forth} for x in line] for line in output(part, "submission.csv", PREDICTED)] for part in WEIGHTS]
write("submission.csv", PREDICTED, [[{back} for x in line] for line in average(tables)])"""
_SHARES = """\
tables = [[[*map(float, line)] for line in output(part, "{file}", {columns})] for part in WEIGHTS]
shares = average([[[x / sum(line) for x in line] for line in table] for table in tables])
write("{file}", {columns}, shares)"""
_VOTES = """\
spell = speller(CLASSES)
tables = [[spell(line[0]) for line in output(part, "submission.csv", PREDICTED)] for part in WEIGHTS]
shares = average([[[label == vote for label in CLASSES] for vote in table] for table in tables])
write("probabilities.csv", CLASSES, shares)"""
_LIKELIEST = """
ranked = [sorted(zip(CLASSES, line), key=lambda pair: -round(pair[1], {digits})) for line in shares]
write("submission.csv", PREDICTED, [[" ".join(label for label, _ in line[:{top}])] for line in ranked])"""


@dataclass(frozen=True)
class Member:
    """A solution, with its out-of-fold predictions and what `read_probabilities` gave for the same rows."""

    id: str
    code: Code
    predictions: pa.Table
    probabilities: pa.Table | None = None


class _Method(NamedTuple):
    """One way to blend, both as arrays and as the source that does the same."""

    words: str
    tables: dict[int, Array]
    """What is averaged, by the member's position."""
    finish: Callable[[Array], Array]
    """From the average to predictions, as `Scorer.read` gives them."""
    source: str
    classes: Sequence[str] = ()
    votes: bool = False


def blend(
    competition: Competition, scorer: Scorer, goal: Goal, rows: Sequence[int], members: Sequence[Member]
) -> tuple[str, Code] | None:
    """The hypothesis and the code of the best blend, or None if none beats the best member on `rows`."""
    if len(members) < 2:
        return None
    positions, sign = np.asarray(rows), 1 if goal == "maximize" else -1
    predictions = [scorer.read(member.predictions) for member in members]
    alone = [sign * scorer.value_of(positions, each) for each in predictions]

    def merit(method: _Method, weights: Counter[int]) -> float:
        mean = sum(weight * method.tables[index] for index, weight in weights.items()) / weights.total()
        try:
            return sign * scorer.value_of(positions, method.finish(np.asarray(mean)))
        except Crash:
            return -math.inf

    best, found = max(alone), None
    for method in _methods(competition, scorer, members, predictions):
        ranked = sorted(method.tables, key=lambda index: -alone[index])
        tried = _juries(ranked) if method.votes else _greedy(ranked, partial(merit, method))
        for weights in tried:
            value = merit(method, weights)
            if len(weights) > 1 and value > best and not math.isclose(value, best):
                best, found = value, (method, weights)
    if found is None:
        return None
    method, weights = found
    used = [(members[index], weight) for index, weight in weights.most_common()]
    shares = ", ".join(f"{member.id} ({weight}/{weights.total()})" for member, weight in used)
    hypothesis = (
        f"The solutions {shares} make different errors, so {method.words} beats each of them: on the "
        f"predictions that chose these weights it scores {sign * best:.6g}, against {sign * max(alone):.6g}."
    )
    return hypothesis, _code(competition, method, used)


def parts_of(code: Code) -> int:
    """How many solutions this code runs: 1 unless it is a blend."""
    folders = {name.removesuffix("main.py") for name in code if name.endswith("/main.py")}
    parts = {folder for folder in folders if set(folder.split("/")[:-1:2]) == {"parts"}}
    return sum(not any(other.startswith(f"{part}parts/") for other in parts) for part in parts) or 1


def _greedy(ranked: list[int], merit: Callable[[Counter[int]], float]) -> Iterator[Counter[int]]:
    """From the best member, add 1 at each step to the weight that gives the best blend."""
    weights = Counter(ranked[:1])
    for _ in range(_STEPS - 1 if len(ranked) > 1 else 0):
        allowed = ranked if len(weights) < _MOST_MEMBERS else list(weights)
        weights = max((weights + Counter([index]) for index in allowed), key=merit)
        yield weights


def _juries(ranked: list[int]) -> Iterator[Counter[int]]:
    """Equal votes for the best three, and the best five."""
    return (Counter(ranked[:size]) for size in range(3, min(len(ranked), _MOST_MEMBERS) + 1, 2))


def _methods(
    competition: Competition, scorer: Scorer, members: Sequence[Member], predictions: list[Array]
) -> Iterator[_Method]:
    metric, tables = scorer.metric, dict(enumerate(predictions))
    if metric.kind == "distribution":
        source = _SHARES.format(file="submission.csv", columns="PREDICTED")
        yield _Method("the mean of their probabilities", _as_shares(tables), np.asarray, source)
    elif (offset := metric.log_offset) is not None:
        forth, back = (np.log1p, np.expm1) if offset else (np.log, np.exp)
        source = _MEAN.format(forth=f"math.{forth.__name__}(float(x))", back=f"math.{back.__name__}(x)")
        logs = {index: forth(table) for index, table in tables.items()}
        yield _Method("the mean of the logarithms of their predictions", logs, back, source)
    elif metric.kind in ("number", "probability"):
        yield _Method(
            "the mean of their predictions", tables, np.asarray, _MEAN.format(forth="float(x)", back="x")
        )
    elif scorer.wants_labels:
        yield from _methods_for_labels(competition, scorer, members, tables)


def _methods_for_labels(
    competition: Competition, scorer: Scorer, members: Sequence[Member], labels: dict[int, Array]
) -> Iterator[_Method]:
    top = scorer.metric.top
    classes = classes_in(competition.train[competition.targets[0]])[0] if top else scorer.classes[0]

    def likeliest(shares: Array) -> Array:
        order = np.argsort(-shares.round(_DIGITS), axis=1, kind="stable")[:, : top or 1]
        return np.array([[" ".join(classes[i] for i in line)] for line in order], object) if top else order

    choose = _LIKELIEST.format(digits=_DIGITS, top=top or 1)
    tables = {
        index: np.column_stack([numbers(member.probabilities[label]) for label in classes])
        for index, member in enumerate(members)
        if member.probabilities is not None
    }
    source = _SHARES.format(file="probabilities.csv", columns="CLASSES") + choose
    yield _Method("the mean of their probabilities", _as_shares(tables), likeliest, source, classes)
    if not top:
        votes = {index: table == np.arange(len(classes)) for index, table in labels.items()}
        yield _Method("a vote among them", votes, likeliest, _VOTES + choose, classes, votes=True)


def _as_shares(tables: dict[int, Array]) -> dict[int, Array]:
    return {index: table / table.sum(axis=1, keepdims=True) for index, table in tables.items()}


def _code(competition: Competition, method: _Method, used: list[tuple[Member, int]]) -> Code:
    main = program(
        "blend",
        weights=literal({member.id: weight for member, weight in used}),
        ids=literal(list(competition.ids)),
        predicted=literal(list(competition.predicted)),
        settings=f"CLASSES = {literal(list(method.classes))}\n" if method.classes else "",
        spelling="\n\n".join(map(inspect.getsource, (meaning, speller))),
        blend=method.source,
    )
    parts = {f"parts/{member.id}/{name}": text for member, _ in used for name, text in member.code.items()}
    return {"main.py": main, **parts}
