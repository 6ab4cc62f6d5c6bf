"""What pilot remembers of each run, and the scale-free features that it makes of that.

Values enter only as differences, and differences only as logarithms of their ratios, so that shifting or
scaling a function changes no feature.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from branchwork.metabbo.learned.pilot.v1.parts import LAUNCHES
from branchwork.metabbo.optimizers.protocol import Arena, pick

_MEMORY = 8
_TINY = 1e-16

FEATURES = 20 + 3 * len(LAUNCHES)
FINISHED = 0
"""The feature that is 1 when the active part has nothing more to give."""


@dataclass
class Features:
    """A stage lasts from a part's launch until it is given up. Fields are `(runs, ...)`."""

    scale: Tensor
    """How much the first random values differed."""
    best: Tensor
    best_x: Tensor
    stale_segments: Tensor
    best_settled: Tensor
    """How much values still differed when the best was found."""
    record: Tensor
    """The best value before this stage."""
    record_x: Tensor
    launch: Tensor  # (runs, launches): one-hot
    launch_counts: Tensor
    launch_bests: Tensor
    segments: Tensor
    stage_bests: Tensor  # (runs, _MEMORY + 1): after each of the last segments, latest first
    segment_median: Tensor
    median_fall: Tensor
    spread: Tensor
    position: Tensor

    @classmethod
    def open(cls, arena: Arena, points: Tensor, values: Tensor) -> "Features":
        best, where = values.min(1)
        best_x, zero = pick(points, where[:, None])[:, 0], torch.zeros_like(best)
        gaps = values - best[:, None]
        scale = gaps.masked_fill((gaps == 0) | (gaps > 1e200), torch.nan).nanmedian(1).values.nan_to_num_(1)
        none = arena.full(0, arena.runs, len(LAUNCHES))
        bests = best[:, None].expand(-1, _MEMORY + 1)
        return cls(
            scale=scale,
            best=best,
            best_x=best_x,
            stale_segments=zero,
            best_settled=scale,
            record=best,
            record_x=best_x,
            launch=none,
            launch_counts=none,
            launch_bests=none + torch.inf,
            segments=zero,
            stage_bests=bests,
            segment_median=best,
            median_fall=zero,
            spread=scale,
            position=best_x,
        )

    def note_launches(self, launch: Tensor) -> None:
        """`launch` is one-hot, and all zeros for the runs that continue."""
        new = launch.any(1)
        self.record = torch.where(new, self.best, self.record)
        self.record_x = torch.where(new[:, None], self.best_x, self.record_x)
        self.launch = torch.where(new[:, None], launch, self.launch)
        self.launch_counts = self.launch_counts + launch
        self.segments = self.segments * ~new

    def note_segment(self, points: Tensor, values: Tensor) -> None:
        lowest, where = values.min(1)
        self.position = pick(points, where[:, None])[:, 0]
        median, new = values.median(1).values, self.segments == 0
        self.spread, self.median_fall, self.segment_median = (
            median - lowest,
            (self.segment_median - median) * ~new,
            median,
        )

        earlier = torch.where(
            new[:, None], torch.maximum(values[:, :1], median[:, None]), self.stage_bests[:, :-1]
        )
        self.stage_bests = torch.cat([torch.minimum(lowest, earlier[:, 0])[:, None], earlier], 1)
        self.launch_bests = self.launch_bests.minimum(
            torch.where(self.launch > 0, lowest[:, None], torch.inf)
        )
        self.segments = self.segments + 1

        gained = lowest < self.best
        self.best_x = torch.where(gained[:, None], self.position, self.best_x)
        self.best_settled = torch.where(gained, self.spread, self.best_settled)
        self.stale_segments = (self.stale_segments + 1) * ~gained
        self.best = torch.minimum(lowest, self.best)

    def observe(self, finished: Tensor, budget_left: float, step: Tensor, shape: Tensor) -> Tensor:
        now, size = self.stage_bests[:, 0], self._decades
        lag, spread = now - self.record, size(self.spread)
        recent, lasting = size(self.stage_bests[:, 2] - now), size(self.stage_bests[:, -1] - now)
        behind = size(now - self.best)
        columns = [
            finished,
            torch.full_like(now, 2 * budget_left - 1),
            self.segments.log1p() / 2 - 1,
            self.stale_segments.log1p() / 2 - 1,
            lag.sign(),
            *(decades / 5 - 2 for decades in (size(lag), spread, recent, size(self.best_settled))),
            # Whether the stage can still catch up, and whether it is still getting anywhere.
            *(((behind - reach) / 2).tanh() for reach in (spread, recent, lasting)),
            *(((fall - spread) / 2).tanh() for fall in (recent, lasting)),
            (self.median_fall / (self.spread + _TINY * self.scale)).tanh(),
            step.clamp(min=1e-12).log10() / 3 + 1,
            ((self.position - self.record_x).square().mean(1).sqrt() + 1e-4).log10() + 2,
            (2 * self.position - 1).square().mean(1) * 4 - 1,
            *_conditioning(shape),
        ]
        tried = self.launch_bests.isfinite()
        shortfalls = size(self.launch_bests.T - self.best).T
        history = [self.launch, self.launch_counts.log1p(), (shortfalls / 8 - 1) * tried]
        return torch.cat([torch.stack(columns, 1), *history], 1).nan_to_num_(0).clamp_(-5, 5).float()

    def _decades(self, difference: Tensor) -> Tensor:
        """From 0 for no difference to 16 for one as large as the scale. Runs are on the last axis."""
        return (difference.abs() / self.scale).clamp_(_TINY, 1e4).log10_() + 16


def _conditioning(covariance: Tensor) -> tuple[Tensor, Tensor]:
    """Conditioning, and the correlation between variables that a separable function would lack."""
    identity = torch.eye(covariance.shape[1], dtype=covariance.dtype, device=covariance.device)
    covariance = torch.where(covariance[:, :1, :1] > 0, covariance, identity)
    deviations = covariance.diagonal(dim1=1, dim2=2).sqrt()
    correlation = (
        (covariance / deviations[:, None] / deviations[..., None] - identity).square().mean((1, 2)).sqrt()
    )
    pivots = torch.linalg.cholesky_ex(covariance).L.diagonal(dim1=1, dim2=2).abs()
    return (deviations.amax(1) / pivots.amin(1)).log10(), 3 * correlation
