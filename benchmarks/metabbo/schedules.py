"""Pilot's own parts on a fixed schedule: the baseline that tells learning from good parts."""

import torch
from torch import Tensor, nn

from branchwork.metabbo import Categorical, Decision
from branchwork.metabbo.learned.pilot.flight import FLY_ON, Pilot
from branchwork.metabbo.learned.pilot.logbook import FINISHED
from branchwork.metabbo.learned.pilot.parts import LAUNCHES, Launch
from branchwork.metabbo.learned.steered import Steered

_UNLIMITED = 10_000
ENTRIES = {  # a launch, and the most legs that it may fly
    "sweep": (Launch("sweep", "best"), _UNLIMITED),
    "bfgs": (Launch("bfgs", "random", 0.2), 4),
    "local": (Launch("cmaes", "random", 0.02, 1), 15),
    "refine": (Launch("cmaes", "best", 0.02, 5), _UNLIMITED),
    **{f"cma{blocks}": (Launch("cmaes", "centre", 0.2, blocks), _UNLIMITED) for blocks in (1, 2, 4, 8)},
}
SCHEDULES = (
    "sweep | cma2",
    "sweep | cma4",
    "sweep | cma1 cma2 cma4 cma8",
    "sweep | cma2 refine",
    "sweep bfgs bfgs bfgs | cma2 local refine bfgs bfgs",
)


class _Follower(nn.Module):
    def __init__(self, schedule: str) -> None:
        super().__init__()
        opening, cycle = (half.split() for half in schedule.split("|"))
        self.opening, self.cycle = len(opening), len(cycle)
        entries = map(ENTRIES.get, opening + cycle)
        self.entries = torch.tensor([(LAUNCHES.index(launch), legs) for launch, legs in entries])

    def forward(self, observations: Tensor, memory: Tensor) -> Decision:
        flown, legs_left = (memory if memory.numel() else torch.zeros(len(observations), 2)).long().T
        change = (observations[:, FINISHED] > 0) | (legs_left <= 0)
        launch, legs = self.entries[
            torch.minimum(flown, self.opening + (flown - self.opening) % self.cycle)
        ].T
        logits = nn.functional.one_hot(torch.where(change, launch, FLY_ON), FLY_ON + 1).float().log()
        memory = torch.stack([flown + change, torch.where(change, legs, legs_left) - 1], 1)
        return Decision(Categorical(logits), torch.zeros(len(observations)), memory)


def scheduled(schedule: str) -> Steered:
    """`opening | cycle`: the first once, then the second for ever, each entry until it is finished."""
    return Steered(Pilot(), _Follower(schedule))
