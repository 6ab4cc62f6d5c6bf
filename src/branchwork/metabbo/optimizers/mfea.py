"""The multifactorial evolutionary algorithm: one genetic algorithm for several tasks, which interbreed.

Gupta, Ong and Feng (2016), "Multifactorial evolution: toward evolutionary multitasking", with the settings
of CEC 2017's baseline. Every task gets the same number of children, so that each spends its budget exactly.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from branchwork.metabbo.optimizers.genetic import crossed, mutated
from branchwork.metabbo.optimizers.nsga2 import Ranked
from branchwork.metabbo.optimizers.protocol import Arena, pick


@dataclass(frozen=True)
class MFEA:
    population: int = 50
    """The number of individuals for each task."""
    rmp: float = 0.3
    """The random mating probability: that parents from two tasks are crossed."""
    eta_c: float = 2
    eta_m: float = 5

    def start(self, arena: Arena) -> Ranked:
        return Ranked(arena, arena.full(0, arena.runs, 0, arena.dim), arena.full(0, arena.runs, 0))

    def ask(self, state: Ranked) -> Tensor:
        arena, size = state.arena, self.population
        if not state.x.shape[1]:
            return arena.uniform(arena.runs, size, arena.dim)
        mates = arena.integers(arena.tasks * size, arena.runs, size)
        own_task = torch.arange(arena.runs, device=arena.device)[:, None] % arena.tasks
        crosses = ((mates // size == own_task) | (arena.uniform(arena.runs, size) < self.rmp))[..., None]
        everyone = state.x.view(-1, arena.tasks * size, arena.dim)
        partners = pick(everyone, mates.view(len(everyone), -1)).view_as(state.x)
        return mutated(arena, crossed(arena, state.x, partners, self.eta_c, crosses.double()), self.eta_m)

    def tell(self, state: Ranked, points: Tensor, values: Tensor) -> None:
        state.values, order = torch.cat([state.values, values], 1).topk(self.population, largest=False)
        state.x = pick(torch.cat([state.x, points], 1), order)
