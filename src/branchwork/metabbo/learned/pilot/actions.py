"""What pilot's policy can do. Trained weights depend on this order."""

from typing import Literal, NamedTuple

PartName = Literal["bfgs", "separable", "sweep", "cmaes"]


class Launch(NamedTuple):
    """One way to start a new run."""

    name: str
    part: PartName
    start: Literal["fresh", "random", "best", "near"]
    """`fresh` is the starting point the first time and a random one later; `near` is the best, moved."""
    step: float = 0
    """The first step size, as a share of the range. 0 takes that of the run that found the best point."""
    population: float = 1
    """The population's size, as a multiple of CMA-ES's default."""
    surrogate: bool = False
    inherits: bool = False
    """Whether it takes over what the run that found the best point had learned of the Hessian."""
    growth: float = 1
    """The factor by which the population grows each time that this launch is repeated."""


LAUNCHES = (
    Launch("bfgs", "bfgs", "fresh", 0.1),
    Launch("bfgs-best", "bfgs", "best", inherits=True),
    Launch("bfgs-near", "bfgs", "near", 0.1),
    Launch("separable", "separable", "best"),
    Launch("sweep", "sweep", "best"),
    Launch("surrogate", "cmaes", "fresh", 0.2, 1.3, surrogate=True),
    Launch("cma3", "cmaes", "fresh", 0.2, 3),
    Launch("cma6", "cmaes", "fresh", 0.2, 6, growth=1.5),
    Launch("cma-handover", "cmaes", "best", inherits=True),
    Launch("cma-wide", "cmaes", "best", 0.04, 4, inherits=True),
    Launch("cma-narrow", "cmaes", "best", 0.005, 3, inherits=True),
    Launch("cma-local", "cmaes", "random", 0.015),
)
NAMES = [launch.name for launch in LAUNCHES]
RESUME_BEST, RESUME_CMAES, CONTINUE = range(len(LAUNCHES), len(LAUNCHES) + 3)
"""Go back to the run that found the best point, or to the latest paused CMA-ES; or change nothing."""
ACTIONS = CONTINUE + 1
