"""What an agent is: tell, ask and report, after bluesky-adaptive's agents."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, NamedTuple, Protocol

from pydantic import BeforeValidator, field_validator

from branchwork.agents.arguments import score_or_none
from branchwork.config.base import Frozen, without_numpy
from branchwork.config.space import Params

Document = Mapping[str, Any]
"""What an agent's method returns: numbers, booleans, text, arrays and None, by name. It may nest."""

_Params = Annotated[Params, BeforeValidator(without_numpy)]


class Parent(Frozen):
    """The experiment whose checkpoint a child trains on from."""

    id: str
    score: float
    depth: int = 0
    """How many ancestors the parent has."""


class Pending(Frozen):
    """A point in flight."""

    x: _Params
    parent: Parent | None = None


class Context(Frozen):
    """What a campaign knows beyond x and y. A method gets it if it has a parameter named `context`."""

    id: str | None = None
    """The experiment that is told, or asked for."""
    parent: Parent | None = None
    """The experiment that this one trains on from. None for a root, and with `inherit: false`."""
    scores: tuple[float, ...] = ()
    """In an observer's `tell`: the score of each validation item."""
    metrics: dict[str, float] = {}
    """In `tell`: the experiment's named metrics. One that is NaN or infinite is left out."""
    stopped: bool = False
    """In `tell`: the experiment was stopped early, and `y` is an estimate from its curve, or None."""
    outside: bool = False
    """In a built-in agent's `tell`: a number in `x` lies outside a range that has since been narrowed."""
    inherits: bool = False
    """In `ask`: children may train on from these points, so a first score says little of where they lead."""
    fixed: _Params = {}
    """In `ask`: values that the points must keep."""
    pending: tuple[Pending, ...] | None = None
    """In `ask`: every point in flight. With None, the agent counts its own proposals that await a `tell`."""

    @field_validator("metrics", mode="before")
    @classmethod
    def _leave_out_what_is_not_finite(cls, metrics: Any) -> Any:
        if not isinstance(metrics, Mapping):
            return metrics
        return {name: value for name, y in metrics.items() if (value := score_or_none(y)) is not None}


NO_CONTEXT = Context()


class Observation(NamedTuple):
    """The arguments of one `tell`."""

    x: Params
    y: float | None
    context: Context = NO_CONTEXT

    def gain(self, sign: float) -> float:
        """The score minus the parent's, times `sign` so that higher is better. -inf for a failure."""
        if self.y is None:
            return -math.inf
        return sign * (self.y - (self.context.parent.score if self.context.parent else 0.0))


class Agent(Protocol):
    """Built as `Class(space, seed=..., goal=..., **options)`. An observer needs no `ask`."""

    def tell(self, x: Params, y: float | None) -> Document:
        """Take one observation, and fit nothing. `y` is the score, or None for a failure."""

    def ask(self, n: int) -> tuple[Sequence[Document], Sequence[Params]]:
        """`n` documents and `n` points; fewer only when the agent has no more to propose."""

    def report(self) -> Document:
        """What the agent now believes."""


def identity(x: Params, parent: Parent | None = None) -> str:
    """A key that two experiments share exactly when they have the same params and the same parent."""
    return json.dumps([x, parent and parent.id], sort_keys=True)
