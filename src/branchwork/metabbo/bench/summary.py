"""Every measure of a bench, for each optimizer."""

import math

import numpy as np

from branchwork.config.base import Frozen
from branchwork.metabbo.bench.results import BenchResults
from branchwork.metabbo.comparison import mean_ranks, wins_and_losses
from branchwork.metabbo.contenders import UNTRAINED
from branchwork.metabbo.targets import TARGETS
from branchwork.statistics import stratified_interval

_ERT_TARGETS = slice(5, None, 5)  # each power of ten from 1e1 down


class Summary(Frozen):
    optimizer: str
    measure: str
    """What `score` is: targets, hypervolume, peak ratio and so on."""
    score: float
    targets_reached: float | None
    """The score, where the measure is COCO's targets."""
    interval: tuple[float, float]
    """The score's 95% confidence interval. It is (0, 1) if the runs are too few to estimate one."""
    area: float
    mean_rank: float
    wins: int
    losses: int
    """Problems on which it is significantly better, and worse, than the one with the highest score."""
    performance: float | None
    learning_efficiency: float | None
    """Performance gained per CPU second of training; needs `NAME=untrained` in the same bench."""
    generalisation_gap: float | None
    """Performance on the functions trained on, less that on the others; needs some of each."""
    ert: dict[int, dict[str, float | None]]
    """Expected running time in evaluations, by function and target; None where no run met the target."""


def summarise(results: BenchResults) -> list[Summary]:
    """The highest score first."""
    errors = {name: results.by_problem(outcomes.losses) for name, outcomes in results.outcomes.items()}
    reached = {name: results.by_problem(outcomes.scores) for name, outcomes in results.outcomes.items()}
    names, ranks = sorted(reached, key=lambda name: -reached[name].mean()), mean_ranks(errors)
    summaries = []
    for name in names:
        wins, losses = wins_and_losses(errors[name], errors[names[0]])
        by_targets = results.outcomes[name].own is None
        low, high = stratified_interval(reached[name]) or (0, 1)
        summaries.append(
            Summary(
                optimizer=name,
                measure=results.outcomes[name].score_name,
                score=reached[name].mean(),
                targets_reached=reached[name].mean() if by_targets else None,
                interval=(max(low, 0), min(high, 1)),
                area=results.outcomes[name].area.mean(),
                mean_rank=ranks[name],
                wins=wins,
                losses=losses,
                performance=_finite(results.outcomes[name].performance.mean()),
                learning_efficiency=_learning_efficiency(results, name),
                generalisation_gap=_generalisation_gap(results, name),
                ert={
                    function: _ert(results, name, function)
                    for function in results.request.functions
                    if by_targets
                },
            )
        )
    return summaries


def _ert(results: BenchResults, name: str, function: int) -> dict[str, float | None]:
    times = results.on_function(name, function).ert()[_ERT_TARGETS]
    return {f"{target:.0e}": _finite(time) for target, time in zip(TARGETS[_ERT_TARGETS], times, strict=True)}


def _learning_efficiency(results: BenchResults, name: str) -> float | None:
    provenance = results.provenances.get(name)
    if not provenance or not provenance.seconds:
        return None
    if not (before := results.outcomes.get(f"{provenance.optimizer}={UNTRAINED}")):
        return None
    return _finite(
        (results.outcomes[name].performance.mean() - before.performance.mean()) / provenance.seconds
    )


def _generalisation_gap(results: BenchResults, name: str) -> float | None:
    provenance = results.provenances.get(name)
    trained = provenance.functions if provenance and provenance.suite == results.request.suite else ()
    seen = np.isin(results.request.functions, trained)
    if seen.all() or not seen.any():
        return None
    performance = results.outcomes[name].performance.reshape(len(seen), -1)
    return _finite(performance[seen].mean() - performance[~seen].mean())


def _finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None
