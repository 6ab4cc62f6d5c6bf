"""A learned optimizer: how it trained, and how it fares beside the baselines at every budget."""

from typing import Literal, NamedTuple

from pydantic import BaseModel, FiniteFloat, PositiveInt

from branchwork.report.axes import linear, logarithmic
from branchwork.report.charts import TONES, Chart, Line
from branchwork.report.parts.artifacts import Artifacts
from branchwork.report.parts.curves import training_curve
from branchwork.search.history import History


class Anytime(NamedTuple):
    ecdf: Chart
    ranks: list[tuple[Line, float]]
    """Each optimizer's curve and mean rank, best first."""


class Optimizer(NamedTuple):
    training: Chart | None
    anytime: Anytime | None


class _Episode(BaseModel):
    targets_reached: FiniteFloat


class _TrainingLog(BaseModel):
    format: Literal[1]
    curve: list[_Episode]


class _AnytimeLog(BaseModel):
    format: Literal[1]
    evaluations: list[PositiveInt]
    ecdf: dict[str, list[FiniteFloat]]
    mean_ranks: dict[str, FiniteFloat]


def optimizer_of(history: History, artifacts: Artifacts) -> Optimizer:
    logs = artifacts.along_training("training.json", lambda log: _TrainingLog.model_validate_json(log).curve)
    test = history.test
    return Optimizer(
        training_curve(logs, "episode", "targets reached", lambda e: e.targets_reached) if logs else None,
        artifacts.read(test.winner, "test", "anytime.json", _anytime) if test else None,
    )


def _anytime(content: bytes) -> Anytime:
    log = _AnytimeLog.model_validate_json(content)
    lines = [
        Line(name, position % TONES, list(zip(log.evaluations, shares, strict=True)))
        for position, (name, shares) in enumerate(log.ecdf.items())
    ]
    shares = [0.0, *(share for line in lines for _, share in line.points)]
    return Anytime(
        Chart(logarithmic("evaluations", log.evaluations), linear("targets reached", shares), lines),
        sorted(((line, log.mean_ranks[line.name]) for line in lines), key=lambda ranked: ranked[1]),
    )
