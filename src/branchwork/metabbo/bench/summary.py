"""Every measure of a bench, for each optimizer."""

import math

import numpy as np

from branchwork.config.base import Frozen
from branchwork.metabbo.bench.results import BenchResults
from branchwork.metabbo.contenders import UNTRAINED
from branchwork.metabbo.statistics import interval, mean_ranks, wins_and_losses
from branchwork.metabbo.targets import TARGETS

_ERT_TARGETS = slice(5, None, 5)  # each power of ten from 1e1 down


class Summary(Frozen):
    optimizer: str
    targets_reached: float
    interval: tuple[float, float]
    area: float
    mean_rank: float
    wins: int
    losses: int
    """Problems on which it is significantly better, and worse, than the one that reached most targets."""
    performance: float | None
    learning_efficiency: float | None
    """Performance gained per CPU second of training; needs `NAME=untrained` in the same bench."""
    generalisation_gap: float | None
    """Performance on the functions trained on, less that on the others; needs some of each."""
    ert: dict[int, dict[str, float | None]]
    """By function and target; None where no run met the target."""


def summarise(results: BenchResults) -> list[Summary]:
    """Most targets first."""
    errors = {name: results.by_problem(outcomes.errors) for name, outcomes in results.outcomes.items()}
    reached = {
        name: results.by_problem(outcomes.targets_reached) for name, outcomes in results.outcomes.items()
    }
    names, ranks = sorted(reached, key=lambda name: -reached[name].mean()), mean_ranks(errors)
    summaries = []
    for name in names:
        wins, losses = wins_and_losses(errors[name], errors[names[0]])
        summaries.append(
            Summary(
                optimizer=name,
                targets_reached=reached[name].mean(),
                interval=interval(reached[name]),
                area=results.outcomes[name].area.mean(),
                mean_rank=ranks[name],
                wins=wins,
                losses=losses,
                performance=_finite(results.outcomes[name].performance.mean()),
                learning_efficiency=_learning_efficiency(results, name),
                generalisation_gap=_generalisation_gap(results, name),
                ert={function: _ert(results, name, function) for function in results.request.functions},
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
    seen = np.isin(results.request.functions, provenance.functions if provenance else ())
    if seen.all() or not seen.any():
        return None
    performance = results.outcomes[name].performance.reshape(len(seen), -1)
    return _finite(performance[seen].mean() - performance[~seen].mean())


def _finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None
