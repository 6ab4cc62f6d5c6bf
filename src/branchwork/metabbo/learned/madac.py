"""MOEA/D whose settings four cooperating agents choose as it runs.

Xue et al. (2022), "Multi-agent dynamic algorithm configuration". The agents set the neighbourhood's size,
the DE operator, its F, and whether to move weights from crowded places to sparse ones. The paper's policy
watches the hypervolume; this one watches the subproblems' values, which need no reference point.
"""

import math
from dataclasses import dataclass
from typing import ClassVar

import torch
from gymnasium.spaces import Box, MultiDiscrete
from torch import Tensor, nn

from branchwork.metabbo.learned.distributions import ActionValues
from branchwork.metabbo.learned.networks import perceptron
from branchwork.metabbo.learned.protocol import Decision
from branchwork.metabbo.optimizers.genetic import mutated
from branchwork.metabbo.optimizers.moead import Subproblems, nearest
from branchwork.metabbo.optimizers.nsga2 import pareto_fronts
from branchwork.metabbo.optimizers.protocol import Arena, pick

SIZE, FEATURES, CHOICES = 100, 10, (4, 4, 4, 2)
_NEIGHBOURS, _F = (15, 20, 25, 30), (0.4, 0.5, 0.6, 0.7)
_PERIOD, _LOCAL, _MOST_REPLACED, _MOVED, _K, _LIMIT = 5, 0.8, 2, 5, 0.5, 5

# Each operator's step from the parent x: the weight of (x − r5), and how many differences F scales.
_PULLS, _DIFFERENCES = (0, 0, _K, _K), (1, 2, 2, 1)


@dataclass
class Configured:
    subproblems: Subproblems
    settings: Tensor  # (runs, 4): each agent's choice
    children: Tensor  # (runs, size, dim): the latest
    child_values: Tensor  # (runs, size, objectives)
    earlier: Tensor  # (runs, size, objectives): the population's values when the agents last chose


class MADACPolicy(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.q = perceptron(FEATURES, 32, len(CHOICES) * max(CHOICES), zero_output=True)

    def forward(self, observations: Tensor, memory: Tensor) -> Decision:
        absent = torch.arange(max(CHOICES)) >= torch.tensor(CHOICES)[:, None]
        q = (
            self.q(observations)
            .unflatten(1, absent.shape)
            .masked_fill(absent.to(observations.device), -math.inf)
        )
        return Decision(ActionValues(q), observations.new_zeros(len(observations)), memory)


@dataclass(frozen=True)
class MADAC:
    """The agents choose every five generations."""

    multi_objective: ClassVar[bool] = True

    def spaces(self, dim: int) -> tuple[Box, MultiDiscrete]:
        return Box(-_LIMIT, _LIMIT, (FEATURES,)), MultiDiscrete(list(CHOICES))

    def period(self, dim: int) -> int:
        return _PERIOD

    def policy(self) -> MADACPolicy:
        return MADACPolicy()

    def start(self, arena: Arena) -> Configured:
        first = Subproblems.scatter(arena, SIZE, max(_NEIGHBOURS))
        settings = arena.full(0, arena.runs, len(CHOICES), dtype=torch.long)
        return Configured(first, settings, first.x, first.values, first.values)

    def observe(self, state: Configured) -> Tensor:
        now, arena = state.subproblems, state.subproblems.arena
        heights = now.values - now.ideal
        scalar, before = (
            ((v - now.ideal) / (now.weights + 0.01)).amax(2) for v in (now.values, state.earlier)
        )
        gain = ((before - scalar) / before).nan_to_num_(0, 0, 0).clamp_(-1, 1)
        scaled = heights / heights.amax(1, keepdim=True).clamp_(min=1e-300)
        spreads, each = now.x.std(1).clamp_(min=1e-9).log10_(), torch.ones_like(gain[:, 0])
        columns = [
            each / arena.objectives,
            each / arena.dim,
            each * (2 * now.evaluations / arena.budget - 1),
            torch.as_tensor((pareto_fronts(now.values) == 0).mean(1), device=arena.device),
            (gain != 0).double().mean(1),
            (100 * gain.mean(1)).asinh_() / 2,
            scaled.std(1).mean(1),
            torch.cosine_similarity(heights, now.weights, dim=2).mean(1),
            spreads.mean(1),
            spreads.amin(1),
        ]
        return torch.stack(columns, 1).clamp_(-_LIMIT, _LIMIT).float()

    def steer(self, state: Configured, actions: Tensor) -> None:
        state.settings = actions
        if len(rows := actions[:, 3].nonzero().flatten()):
            _move_weights(state, rows)
        state.earlier = state.subproblems.values

    def ask(self, state: Configured) -> Tensor:
        now, arena = state.subproblems, state.subproblems.arena
        if not now.evaluations:
            return now.x
        r1, r2, r3, r4, r5 = now.mates(now.neighbours[..., 0], 5, _reach(state), _LOCAL)
        F, pull, differences = (_chosen(state, *pair) for pair in ((2, _F), (1, _PULLS), (1, _DIFFERENCES)))
        children = now.x + pull * (now.x - r5) + F * (r1 - r2 + (differences - 1) * (r3 - r4))
        return mutated(arena, children.clamp_(0, 1), eta=20)

    def tell(self, state: Configured, points: Tensor, values: Tensor) -> None:
        now = state.subproblems
        reach = _reach(state)
        # A child is offered to its neighbours in turn, from one at random.
        places = torch.arange(now.neighbours.shape[2], device=points.device)
        turned = (places + now.arena.integers(reach, *points.shape[:2], 1)) % reach
        now.adopt(
            points, values, now.neighbours.gather(2, turned).where(places < reach, -1), 0.0, _MOST_REPLACED
        )
        state.children, state.child_values = points, values.view_as(now.values).clamp(-1e100, 1e100)


def _chosen(state: Configured, agent: int, options: tuple[float, ...]) -> Tensor:
    return state.subproblems.arena.tensor(options)[state.settings[:, agent], None, None]


def _reach(state: Configured) -> Tensor:
    return _chosen(state, 0, _NEIGHBOURS).long().clamp_(max=state.subproblems.size)


def _move_weights(state: Configured, rows: Tensor) -> None:
    """The most crowded subproblems are aimed anew, at the non-dominated children farthest from any solution.

    After Qi et al. (2014), "MOEA/D with adaptive weight adjustment".
    """
    now = state.subproblems
    held, new = now.values[rows], state.child_values[rows]
    fronts = torch.as_tensor(pareto_fronts(torch.cat([held, new], 1)), device=rows.device)
    room, sparse = (torch.cdist(new, held).amin(2) * (fronts[:, now.size :] == 0)).topk(_MOVED)
    # Of two equal solutions only the later counts as crowded, so that one of them stays.
    later = torch.full((now.size, now.size), math.inf, device=rows.device).triu_()
    gaps, crowded = (torch.cdist(held, held) + later).amin(2).topk(_MOVED, largest=False)
    moves, places = (room > gaps)[..., None], (rows[:, None], crowded)
    values = pick(new, sparse)
    aims = nn.functional.normalize(values - now.ideal[rows] + 1e-9, p=1, dim=2)
    now.x, now.values = now.x.clone(), now.values.clone()
    for kept, moved in (
        (now.weights, aims),
        (now.values, values),
        (now.x, pick(state.children[rows], sparse)),
    ):
        kept[places] = torch.where(moves, moved, kept[places])
    now.neighbours[rows] = nearest(now.weights[rows], now.neighbours.shape[2])
