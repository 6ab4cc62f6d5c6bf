"""Optimizers by name. Importing this loads no torch, so that a wrong name is refused at once."""

from pathlib import Path
from typing import Any

from branchwork.config.plugins import find_class
from branchwork.errors import UserError, suggestion

DESIGNED = {
    "random": "branchwork.metabbo.optimizers.random:RandomSearch",
    "pso": "branchwork.metabbo.optimizers.pso:PSO",
    "de": "branchwork.metabbo.optimizers.de:DE",
    "shade": "branchwork.metabbo.optimizers.shade:SHADE",
    "lshade": "branchwork.metabbo.optimizers.lshade:LSHADE",
    "cmaes": "branchwork.metabbo.optimizers.cmaes:CMAES",
    "bipop": "branchwork.metabbo.optimizers.bipop:BIPOP",
}
LEARNED = {
    "lde": "branchwork.metabbo.learned.lde:LDE",
    "gleet": "branchwork.metabbo.learned.gleet.swarm:GLEET",
    "pilot": "branchwork.metabbo.learned.pilot.flight:Pilot",
}
_METHODS = ("start", "ask", "tell")
_LEARNED_METHODS = ("spaces", "period", "observe", "steer", "policy")


def optimizer_class(kind: str) -> type[Any]:
    """A built-in name, or `module:Class` from the current folder or an installed package."""
    if kind not in DESIGNED | LEARNED and ":" not in kind:
        raise UserError(
            f"unknown optimizer {kind!r}; {suggestion(kind, [*DESIGNED, *LEARNED, 'module:Class'])}"
        )
    cls = find_class(kind, DESIGNED | LEARNED, Path.cwd(), "optimizer")
    wanted = _METHODS + (_LEARNED_METHODS if hasattr(cls, "policy") else ())
    if missing := [method for method in wanted if not callable(getattr(cls, method, None))]:
        raise UserError(f"optimizer {kind} has no method {' or '.join(missing)}")
    return cls


def is_learned(kind: str) -> bool:
    """Refuses a name that is no optimizer's."""
    return kind in LEARNED or (kind not in DESIGNED and hasattr(optimizer_class(kind), "policy"))


def check_learned(kind: str) -> str:
    if not is_learned(kind):
        raise UserError(f"{kind} has no policy to train; choose from {', '.join(LEARNED)} or module:Class")
    return kind
