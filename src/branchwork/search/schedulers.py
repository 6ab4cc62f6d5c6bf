"""Which trace grows next: pure functions of the traces' standing and a seed."""

import math
import random
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from pydantic import Field

from branchwork.config.base import Frozen
from branchwork.config.campaign import Plugin
from branchwork.config.plugins import build, find_class


class Standing(Frozen):
    """What a scheduler knows of one trace."""

    trace: int
    proposed: int
    """Its experiments so far, those in flight too."""
    in_flight: int
    merit: float | None
    """The score of the experiment that it would build on, signed so that higher is better."""


class Scheduler(Protocol):
    def pick(self, standings: Sequence[Standing], seed: int) -> int:
        """The `trace` to build on. Keep no state: a resumed campaign must pick the same."""


class RoundRobin(Frozen):
    def pick(self, standings: Sequence[Standing], seed: int) -> int:
        return min(standings, key=lambda standing: standing.proposed).trace


class Random(Frozen):
    def pick(self, standings: Sequence[Standing], seed: int) -> int:
        return random.Random(seed).choice(standings).trace


class Softmax(Frozen):
    """Draws by merit. The temperature is a share of the gap between the best and the worst trace."""

    temperature: float = Field(0.5, gt=0)

    def pick(self, standings: Sequence[Standing], seed: int) -> int:
        weights = [math.exp((merit - 1) / self.temperature) for merit in _scaled(standings)]
        return random.Random(seed).choices(standings, weights)[0].trace


class UCB(Frozen):
    """UCT (Kocsis and Szepesvári 2006) over the traces. Work in flight counts as visits."""

    exploration: float = Field(1.0, ge=0)

    def pick(self, standings: Sequence[Standing], seed: int) -> int:
        visits = sum(standing.proposed for standing in standings)
        bounds = [
            merit + self.exploration * math.sqrt(2 * math.log(visits) / standing.proposed)
            for merit, standing in zip(_scaled(standings), standings, strict=True)
        ]
        return standings[bounds.index(max(bounds))].trace


def _scaled(standings: Sequence[Standing]) -> list[float]:
    """Merits from 0 (the worst) to 1 (the best), whatever the score's unit; 0.5 where there is none yet."""
    known = [standing.merit for standing in standings if standing.merit is not None]
    low, high = min(known, default=0), max(known, default=0)
    return [0.5 if s.merit is None or low == high else (s.merit - low) / (high - low) for s in standings]


_BUILT_IN = {
    "round-robin": f"{__name__}:RoundRobin",
    "softmax": f"{__name__}:Softmax",
    "ucb": f"{__name__}:UCB",
    "random": f"{__name__}:Random",
}


def build_scheduler(spec: Plugin, folder: Path | None = None) -> Scheduler:
    place = "search.scheduler"
    scheduler: Scheduler = build(find_class(spec.kind, _BUILT_IN, folder, place), spec, place, ("pick",))
    return scheduler
