"""Paths for a drone over generated terrain, around cylindrical threats.

Phung and Ha (2021), "Safety-enhanced UAV path planning with spherical vector-based particle swarm
optimization", with the weights and penalties of MetaBox's version. Each leg of a path is three variables:
its length, its climb angle and its heading. Odd functions have 15 threats and even ones 30.
"""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch import Tensor

from branchwork.metabbo.suites.formula import as_rows
from branchwork.runtime.seeds import derive_seed

SIDE = 900
LOWEST, HIGHEST = 100.0, 200.0
"""The heights above the ground between which the drone flies."""
DRONE_RADIUS, DANGER_ZONE, COLLISION = 1.0, 10.0, 1e4
_LENGTH_WEIGHT, _HEIGHT_WEIGHT, _SHARPEST_DEGREES, _CHECKS_A_LEG = 5, 10, 45, 12
_POINTS_AT_ONCE = 2048


@dataclass(frozen=True, eq=False)
class UavProblem:
    ground: Tensor  # (SIDE, SIDE), by y and x
    threats: Tensor  # (threats, 3): x, y and radius
    start: Tensor  # (3,): x, y and the height above the ground
    end: Tensor
    legs: int
    optimum: None = None

    @property
    def bounds(self) -> list[tuple[float, float]]:
        east, north, _ = way = self.end - self.start
        heading, swing = math.atan2(north, east), math.pi / 4
        longest = 2 * float(way.norm()) / self.legs
        return [(0.0, longest), (-swing, swing), (heading - swing, heading + swing)] * self.legs

    @property
    def lower_bound(self) -> float:
        """The cost of the straight line, were nothing in its way. No path costs less."""
        return _LENGTH_WEIGHT * float(self._above_sea(torch.stack([self.start, self.end])).diff(dim=0).norm())

    def __call__(self, x: Tensor, /) -> Tensor:
        parts = as_rows(x, 3 * self.legs).split(_POINTS_AT_ONCE)
        return torch.cat([self._cost(self.waypoints(part)) for part in parts]).reshape(x.shape[:-1])

    def waypoints(self, x: Tensor) -> Tensor:
        """From variables `(n, dim)` to paths `(n, legs + 2, 3)`, with their start and end."""
        length, climb, heading = x.unflatten(1, (self.legs, 3)).unbind(2)
        level = length * climb.cos()
        moves = torch.stack([level * heading.sin(), level * heading.cos(), length * climb.sin()], 2)
        low, high = x.new_tensor([1, 1, LOWEST]), x.new_tensor([SIDE, SIDE, HIGHEST])
        points = [self.start.to(x).expand(len(x), 3)]
        for move in moves.unbind(1):
            points.append((points[-1] + move).clamp_(low, high))
        return torch.stack([*points, self.end.to(x).expand(len(x), 3)], 1)

    def _above_sea(self, path: Tensor) -> Tensor:
        east, north, height = path.unbind(-1)
        ground = self.ground.to(path)[north.round().long() - 1, east.round().long() - 1]
        return torch.stack([east, north, height + ground], -1)

    def _cost(self, path: Tensor) -> Tensor:
        flown = self._above_sea(path)
        legs = flown.diff(dim=1)
        off_middle = (path[:, 1:-1, 2] - (LOWEST + HIGHEST) / 2).abs_().sum(1)
        penalties = self._danger(flown, legs) + _sharp_turns(legs) + COLLISION * self._crashes(flown, legs)
        length: Tensor = legs.norm(dim=2).sum(1)
        return _LENGTH_WEIGHT * length + _HEIGHT_WEIGHT * off_middle + penalties

    def _danger(self, flown: Tensor, legs: Tensor) -> Tensor:
        east, north, radius = self.threats.to(flown).unbind(1)
        to_east, to_north = east - flown[:, :-1, :1], north - flown[:, :-1, 1:2]  # (n, legs, threats)
        dx, dy = legs[..., :1], legs[..., 1:2]
        along = (
            (to_east * dx).addcmul_(to_north, dy).div_((dx * dx + dy * dy).clamp_(min=1e-300)).clamp_(0, 1)
        )
        to_east.addcmul_(along, dx, value=-1).square_()
        clearance = to_east.add_(to_north.addcmul_(along, dy, value=-1).square_()).sqrt_()
        clearance -= radius + DRONE_RADIUS
        return (DANGER_ZONE - clearance).relu_().masked_fill_(clearance < 0, COLLISION).sum((1, 2))

    def _crashes(self, flown: Tensor, legs: Tensor) -> Tensor:
        """As in MetaBox, this check counts the map's cells from 0, so its far edges count as a crash."""
        shares = torch.linspace(0, 1, _CHECKS_A_LEG, dtype=flown.dtype, device=flown.device)[:, None]
        checked = flown[:, :-1, None].addcmul(shares, legs[:, :, None])
        places = checked[None, ..., :2].flatten(1, 2) * (2 / (SIDE - 1)) - 1
        ground = torch.nn.functional.grid_sample(
            self.ground.to(flown)[None, None], places, align_corners=True
        )
        off_map = (flown[..., :2] > SIDE - 1).flatten(1).any(1)
        return off_map | (checked[..., 2] <= ground.view(checked.shape[:3])).flatten(1).any(1)


def _sharp_turns(legs: Tensor) -> Tensor:
    """The degrees of each turn and change of climb above 45. A vertical leg takes its neighbour's course."""
    level = legs[..., :2]
    before = _filled(level[:, :-1])
    after = _filled(level[:, 1:].flip(1)).flip(1)
    cross = before[..., 0] * after[..., 1] - before[..., 1] * after[..., 0]
    turns = torch.atan2(cross.abs_(), (before * after).sum(2))
    climbs = torch.atan2(legs[:, 1:, 2], after.norm(dim=2)) - torch.atan2(legs[:, :-1, 2], before.norm(dim=2))
    degrees = torch.cat([turns, climbs.abs_()], 1).rad2deg_()
    return (degrees * (degrees > _SHARPEST_DEGREES)).sum(1)


def _filled(level: Tensor) -> Tensor:
    """Each leg of length 0 replaced by the last longer one before it."""
    latest = (torch.arange(level.shape[1], device=level.device) * (level != 0).any(2)).cummax(1).values
    return level.take_along_dim(latest[..., None], 1)


def uav_problem(function: int, instance: int, dim: int) -> UavProblem:
    """The function decides the terrain and the number of threats; the instance places them and the ends."""
    rng = np.random.default_rng(derive_seed(0, "uav", function, instance))
    start, end = np.round(SIDE * rng.uniform([[0.02], [0.81]], [[0.19], [0.98]], (2, 2)))
    threats: list[list[float]] = []
    while len(threats) < (15 if function % 2 else 30):
        centre, radius = (
            np.round(SIDE * rng.uniform(0.07, 0.93, 2)),
            round(SIDE * rng.uniform(1 / 30, 1 / 12)),
        )
        if min(math.dist(centre, start), math.dist(centre, end)) > radius + DRONE_RADIUS + DANGER_ZONE:
            threats.append([*centre, radius])
    ends = torch.tensor([[*point, (LOWEST + HIGHEST) / 2] for point in (start, end)], dtype=torch.float64)
    return UavProblem(_terrain(function), ends.new_tensor(threats), ends[0], ends[1], dim // 3)


@cache  # its instances share it, and only read it
def _terrain(function: int) -> Tensor:
    """Random hills at six scales, each half as wide and about half as high as the one before."""
    rng = np.random.default_rng(derive_seed(0, "terrain", function))
    height, roughness = rng.uniform(30, 200), rng.uniform(0.4, 0.6)
    hills = torch.zeros(1, 1, 2, 2, dtype=torch.float64)
    for scale in range(6):
        side = 2 ** (scale + 2) + 1
        hills = _resized(hills, side) + torch.tensor(rng.normal(0, height * roughness**scale, (side, side)))
    ground = _resized(hills, SIDE)[0, 0]
    return ground - ground.min()


def _resized(grid: Tensor, side: int) -> Tensor:
    resized: Tensor = torch.nn.functional.interpolate(grid, side, mode="bicubic", align_corners=True)
    return resized
