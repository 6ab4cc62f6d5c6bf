"""A learned optimizer: how it trained, and how it fares beside the baselines at every budget."""

from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import BaseModel, FiniteFloat, PositiveInt

from branchwork.charts import TONES, Chart, Line, linear, logarithmic
from branchwork.ledger.history import History
from branchwork.ledger.runs import files_of
from branchwork.report.parts.artifacts import Artifacts
from branchwork.report.parts.curves import training_curve
from branchwork.report.sections import Section


class Anytime(NamedTuple):
    ecdf: Chart
    ranks: list[tuple[Line, float]]
    """Each optimizer's curve and mean rank, best first."""
    measure: str | None
    """A suite's own, where it is not COCO's targets."""


class OptimizerSection(NamedTuple):
    training: Chart | None
    anytime: Anytime | None


class _Episode(BaseModel):
    targets_reached: FiniteFloat


class _TrainingLog(BaseModel):
    format: Literal[1]
    curve: list[_Episode]
    measure: str = "targets reached"


class _AnytimeLog(BaseModel):
    format: Literal[1]
    evaluations: list[PositiveInt]
    ecdf: dict[str, list[FiniteFloat]]
    mean_ranks: dict[str, FiniteFloat]
    measure: str | None = None


def optimizer_of(history: History, artifacts: Artifacts) -> OptimizerSection:
    measures: list[str] = []

    def episodes(content: bytes) -> list[_Episode]:
        log = _TrainingLog.model_validate_json(content)
        measures.append(log.measure)
        return log.curve

    logs, test = artifacts.along_training("training.json", episodes), history.test
    return OptimizerSection(
        training_curve(logs, "episode", measures[-1], lambda e: e.targets_reached) if logs else None,
        artifacts.read(files_of(history, test.winner), "test", "anytime.json", _anytime) if test else None,
    )


def _anytime(content: bytes) -> Anytime:
    log = _AnytimeLog.model_validate_json(content)
    lines = [
        Line(name, position % TONES, list(zip(log.evaluations, shares, strict=True)))
        for position, (name, shares) in enumerate(log.ecdf.items())
    ]
    shares = [0.0, *(share for curve in log.ecdf.values() for share in curve)]
    return Anytime(
        Chart(
            logarithmic("evaluations", log.evaluations),
            linear(log.measure or "targets reached", shares),
            lines,
        ),
        sorted(((line, log.mean_ranks[line.name]) for line in lines), key=lambda ranked: ranked[1]),
        log.measure,
    )


SECTION = Section("Optimizer", Path(__file__).with_suffix(".html"), optimizer_of)
