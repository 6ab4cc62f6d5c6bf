"""Pilot as an `Optimizer`: a batch of searches, each at its own pace, behind one ask and tell."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from branchwork.metabbo.checkpoint import Checkpoint
from branchwork.metabbo.learned.pilot.policy import PilotPolicy
from branchwork.metabbo.learned.pilot.search import Chooser, PilotSearch
from branchwork.metabbo.optimizers.protocol import Arena


class Searches:
    """Each search's waiting points lie in one row of a table, and are handed out a few columns at a time."""

    def __init__(self, searches: list[PilotSearch], arena: Arena) -> None:
        self.searches, self.device = searches, arena.device
        self.points, self.values = np.empty((arena.runs, 0, arena.dim)), np.empty((arena.runs, 0))
        self.told, self.waiting = np.zeros((2, arena.runs), int)
        self.rows = np.arange(arena.runs)[:, None]
        for row in range(arena.runs):
            self.refill(row)

    def refill(self, row: int) -> None:
        points = self.searches[row].points
        if (missing := len(points) - self.points.shape[1]) > 0:
            self.points = np.pad(self.points, ((0, 0), (0, missing), (0, 0)))
            self.values = np.pad(self.values, ((0, 0), (0, missing)))
        self.points[row, : len(points)], self.told[row], self.waiting[row] = points, 0, len(points)


@dataclass(frozen=True)
class Pilot:
    choose: Chooser

    @classmethod
    def load(cls, checkpoint: Checkpoint) -> Self:
        return cls(PilotPolicy.load(checkpoint))

    def start(self, arena: Arena) -> Searches:
        seeds = torch.randint(2**62, (arena.runs,), generator=arena.generator, device=arena.device).tolist()
        return Searches([PilotSearch(self.choose, arena.dim, arena.budget, seed) for seed in seeds], arena)

    def ask(self, state: Searches) -> Tensor:
        columns = state.told[:, None] + np.arange(state.waiting.min())
        return torch.from_numpy(state.points[state.rows, columns]).to(state.device)

    def tell(self, state: Searches, points: Tensor, values: Tensor) -> None:
        count = values.shape[1]
        state.values[state.rows, state.told[:, None] + np.arange(count)] = values.cpu().numpy()
        state.told += count
        state.waiting -= count
        for row in np.flatnonzero(state.waiting == 0).tolist():
            state.searches[row].tell(state.values[row, : state.told[row]].copy())
            state.refill(row)
