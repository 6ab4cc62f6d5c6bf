"""The runs that pilot has started on one problem: which one is active, and what each hands to the next."""

import math
from dataclasses import dataclass, field

import numpy as np

from branchwork.metabbo.learned.pilot.actions import CONTINUE, LAUNCHES, RESUME_BEST, RESUME_CMAES, Launch
from branchwork.metabbo.learned.pilot.parts.bfgs import BFGS
from branchwork.metabbo.learned.pilot.parts.cmaes import CMAPart, default_population
from branchwork.metabbo.learned.pilot.parts.coordinates import SeparableSearch, Sweep
from branchwork.metabbo.learned.pilot.parts.protocol import Part
from branchwork.metabbo.outcomes import Floats

_SAME_VALUE = 1e-10  # as a share of the scale


@dataclass(eq=False)
class PartRun:
    """One part, from its launch on. It is advanced a segment at a time, and may be paused in between."""

    launch: int
    part: Part
    x: Floats
    rival: float
    """The best value that other runs have found."""
    rival_x: Floats
    best: float = math.inf
    origin: Floats | None = None
    """The first point that it tried."""
    evaluations: int = 0
    gains: list[float] = field(default_factory=list)
    """How far `best` fell in each segment."""
    earlier_step: float = 0
    """The part's step before the latest segment."""


@dataclass
class Tally:
    """What the runs of one launch have cost and found."""

    runs: int = 0
    evaluations: int = 0
    best: float = math.inf
    fit: float = 0
    started_at: float = math.nan
    """The best value of all when the latest one started."""


class Portfolio:
    def __init__(self, budget: int, rng: np.random.Generator, start: Floats, grain: Floats | None) -> None:
        self.dim, self.budget, self.evaluations = len(start), budget, 0
        self.best, self.best_x = math.inf, start
        self.scale, self.noise = 1.0, 0.0
        """How much the first values differed, and how much two values of one point did."""
        self.start_value = math.inf
        self.active: PartRun | None = None
        self.leader: PartRun | None = None
        """The run that found the best point."""
        self.paused: PartRun | None = None
        """The latest CMA-ES that was left unfinished."""
        self.descents: list[PartRun] = []
        """The first and the latest BFGS from a fresh start, which tell most about the landscape."""
        self.tallies = [Tally() for _ in LAUNCHES]
        self.improved_at = 0
        self.repeats, self.failures = 0, 0
        """How many runs ended at the best value again, and how many points had no finite value."""
        self._rng, self._start, self._grain = rng, start, grain

    def record(self, points: Floats, values: Floats) -> None:
        self.evaluations += len(values)
        index, run = values.argmin(), self.active
        lowest = float(values[index])
        if run:
            run.evaluations += len(values)
            if run.origin is None:
                run.origin = points[0]
            if lowest < run.best:
                run.best, run.x = lowest, points[index]
        if lowest < self.best:
            self.best, self.best_x, self.leader = lowest, points[index], run

    def allowed(self) -> list[bool]:
        """For each action, whether it makes sense now."""
        launches = [
            # From an unchanged best point, these two would repeat themselves.
            tally.started_at != self.best or launch.name not in ("bfgs-best", "separable")
            for launch, tally in zip(LAUNCHES, self.tallies, strict=True)
        ]
        leader, paused, active = (
            run if run and not run.part.finished else None for run in (self.leader, self.paused, self.active)
        )
        return [*launches, leader not in (None, active), paused not in (None, active, leader), bool(active)]

    def act(self, action: int) -> PartRun:
        """Make a run the active one, and return it."""
        earlier = self.active
        if earlier and action == CONTINUE:
            return earlier
        run = {RESUME_BEST: self.leader, RESUME_CMAES: self.paused}.get(action)
        if earlier and abs(earlier.best - earlier.rival) <= _SAME_VALUE * self.scale:
            self.repeats += LAUNCHES[earlier.launch].start != "best"
        if run is None:
            run = PartRun(action, self._launch(LAUNCHES[action]), self.best_x, self.best, self.best_x)
            if LAUNCHES[action].name == "bfgs":
                self.descents = [*self.descents[:1], run]
            self.tallies[action].runs += 1
            self.tallies[action].started_at = self.best
        elif run is not self.leader:
            run.rival, run.rival_x = self.best, self.best_x
        if earlier and isinstance(earlier.part, CMAPart) and not earlier.part.finished:
            self.paused = earlier
        self.active = run
        return run

    def segment(self, run: PartRun) -> int:
        """How many evaluations `run` gets before the next decision: more, the longer it has run."""
        launch, iteration = LAUNCHES[run.launch], self.dim + 2
        if launch.part == "cmaes":
            usual = (6 + self.dim / 2) * launch.population * default_population(self.dim)
        else:
            usual = (12 if launch.part == "sweep" else 5) * iteration
        return int(min(max(usual, 0.3 * run.evaluations), max(self.budget / 12, 2 * iteration)))

    def _launch(self, launch: Launch) -> Part:
        rng, leader = self._rng, self.leader
        if launch.part == "separable":
            return SeparableSearch(rng, self.best_x, self.best)
        if launch.part == "sweep":
            return Sweep(rng, self.best_x, self.best)
        x, value = self._starting_point(launch)
        step = launch.step or min(0.03, max(1e-7, 3 * leader.part.step if leader else 1))
        shape = None
        if launch.inherits and leader and leader.part.shape is not None:
            from_cmaes = isinstance(leader.part, CMAPart)
            # BFGS's estimate holds near its last point only, and a new BFGS is wanted when it has failed.
            if from_cmaes or (launch.part == "cmaes" and not launch.step):
                shape = _tempered(leader.part.shape, 1e2 if launch.step else 1e5)
        if launch.part == "bfgs":
            return BFGS(x, value, step, shape, bold=launch.inherits and shape is None)
        growth = launch.growth ** min(self.tallies[LAUNCHES.index(launch)].runs, 8)
        size = round(launch.population * growth * default_population(self.dim))
        return CMAPart(rng, x, step, size, shape=shape, surrogate=launch.surrogate, grain=self._grain)

    def _starting_point(self, launch: Launch) -> tuple[Floats, float | None]:
        """The point, and its value if that is known."""
        if launch.start == "best":
            return self.best_x, self.best
        if launch.start == "near":
            return np.clip(self.best_x + launch.step * self._rng.standard_normal(self.dim), 0, 1), None
        if launch.start == "fresh":
            if not self.tallies[LAUNCHES.index(launch)].runs:
                usable = math.isfinite(self.start_value)
                return (self._start, self.start_value) if usable else (self.best_x, self.best)
            if launch.part == "cmaes":
                return self._rng.uniform(0.25, 0.75, self.dim), None
        return self._rng.uniform(0.05, 0.95, self.dim), None


def _tempered(shape: Floats, ratio: float) -> Floats | None:
    """The same axes, with the longest of length 1 and none shorter than 1 / `ratio`."""
    if not np.isfinite(shape).all() or not shape.any():
        return None
    axes, lengths, _ = np.linalg.svd(shape)
    return np.asarray(axes * np.maximum(lengths / lengths[0], 1 / ratio))
