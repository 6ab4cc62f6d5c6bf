"""Which trace grows next: pure functions of the traces' standing and a seed."""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, runtime_checkable

from pydantic import Field

from branchwork.config.base import Frozen
from branchwork.config.campaign import Plugin
from branchwork.config.plugins import build, find_class
from branchwork.config.space import Params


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


@dataclass(frozen=True)
class Candidate:
    """What a scheduler that chooses parents knows of one successful experiment."""

    id: str
    trace: int
    parents: tuple[str, ...]
    params: Params
    accepted: bool
    merit: float
    """Its score, signed so that higher is better."""
    item_merits: Callable[[], Sequence[float]]
    """Fetches the score of each validation item, signed in the same way."""


@runtime_checkable
class ParentScheduler(Protocol):
    def choose_parents(self, candidates: Sequence[Candidate], seed: int) -> Sequence[str]:
        """The ids of one or two candidates to build on, the better first. Keep no state."""


class RoundRobin(Frozen):
    def pick(self, standings: Sequence[Standing], seed: int) -> int:
        return min(standings, key=lambda standing: standing.proposed).trace


class RandomTrace(Frozen):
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


class Pareto(Frozen):
    """GEPA's choice (Agrawal et al. 2025): a parent is drawn by the validation items on which it leads."""

    def choose_parents(self, candidates: Sequence[Candidate], seed: int) -> Sequence[str]:
        leads = _items_led(candidates)
        return random.Random(seed).choices(list(leads), list(leads.values()))


def _items_led(candidates: Sequence[Candidate]) -> dict[str, int]:
    """How many items each leads on, ties too. From the worst up, one that leads on none alone is dropped."""
    ranked = sorted(candidates, key=lambda each: -each.merit)
    merits = {each.id: each.item_merits() for each in ranked}
    ids = [id for id in merits if len(merits[id]) == len(merits[ranked[0].id])]
    fronts = []
    for column in zip(*(merits[id] for id in ids), strict=True):
        best = max(column)
        fronts.append({id for id, merit in zip(ids, column, strict=True) if merit == best})
    leads = {}
    for id in reversed(ids):
        own = [front for front in fronts if id in front]
        if any(len(front) == 1 for front in own):
            leads[id] = len(own)
        else:
            for front in own:
                front.remove(id)
    return leads


def _scaled(standings: Sequence[Standing]) -> list[float]:
    """Merits from 0 (the worst) to 1 (the best), whatever the score's unit; 0.5 where there is none yet."""
    known = [standing.merit for standing in standings if standing.merit is not None]
    low, high = min(known, default=0), max(known, default=0)
    return [0.5 if s.merit is None or low == high else (s.merit - low) / (high - low) for s in standings]


_BUILT_IN = {
    "auto": f"{__name__}:RoundRobin",  # over a fixed number of traces; the adaptive search asks no scheduler
    "round-robin": f"{__name__}:RoundRobin",
    "softmax": f"{__name__}:Softmax",
    "ucb": f"{__name__}:UCB",
    "random": f"{__name__}:RandomTrace",
    "pareto": f"{__name__}:Pareto",
}


def build_scheduler(spec: Plugin, folder: Path | None = None) -> Scheduler | ParentScheduler:
    place = "search.scheduler"
    cls = find_class(spec.kind, _BUILT_IN, folder, place)
    method = "choose_parents" if hasattr(cls, "choose_parents") else "pick"
    scheduler: Scheduler | ParentScheduler = build(cls, spec, place, (method,))
    return scheduler
