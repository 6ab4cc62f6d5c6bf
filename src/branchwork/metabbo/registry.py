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
    "madde": "branchwork.metabbo.optimizers.madde:MadDE",
    "jde21": "branchwork.metabbo.optimizers.jde21:JDE21",
    "nlshade": "branchwork.metabbo.optimizers.nlshade:NLSHADE",
    "nsga2": "branchwork.metabbo.optimizers.nsga2:NSGA2",
    "moead": "branchwork.metabbo.optimizers.moead:MOEAD",
    "mfea": "branchwork.metabbo.optimizers.mfea:MFEA",
}
LEARNED = {
    "lde": "branchwork.metabbo.learned.lde:LDE",
    "gleet": "branchwork.metabbo.learned.gleet.swarm:GLEET",
    "pilot": "branchwork.metabbo.learned.pilot.v1.optimizer:PilotV1",  # `Contender` builds version 2
    "deddqn": "branchwork.metabbo.learned.deddqn:DEDDQN",
    "rldas": "branchwork.metabbo.learned.rldas:RLDAS",
    "glhf": "branchwork.metabbo.learned.glhf:GLHF",
    "les": "branchwork.metabbo.learned.les:LES",
    "madac": "branchwork.metabbo.learned.madac:MADAC",
    "rlemmo": "branchwork.metabbo.learned.rlemmo:RLEMMO",
}
LEARNERS = {
    "ppo": "branchwork.metabbo.training.ppo:PPO",
    "dqn": "branchwork.metabbo.training.dqn:DQN",
    "es": "branchwork.metabbo.training.es:ES",
    "backprop": "branchwork.metabbo.training.backprop:Backprop",
}
MULTI_OBJECTIVE = ("nsga2", "moead", "madac", "random")
_METHODS = ("start", "ask", "tell")
_LEARNED_METHODS = ("spaces", "period", "observe", "steer", "policy")
_LEARNER_METHODS = ("episode", "state_dict", "load_state_dict")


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


def learner_class(kind: str) -> type[Any]:
    """A built-in name, or `module:Class` from the current folder or an installed package."""
    cls = find_class(kind, LEARNERS, Path.cwd(), "learner")
    if missing := [method for method in _LEARNER_METHODS if not callable(getattr(cls, method, None))]:
        raise UserError(f"learner {kind} has no method {' or '.join(missing)}")
    return cls


def check_learner(kind: str) -> str:
    """Returns the name, or refuses it."""
    if kind not in LEARNERS:
        learner_class(kind)
    return kind


def is_learned(kind: str) -> bool:
    """Refuses a name that is no optimizer's."""
    return kind in LEARNED or (kind not in DESIGNED and hasattr(optimizer_class(kind), "policy"))


def check_objectives(kind: str, objectives: int) -> None:
    """Refuses an optimizer that cannot handle so many objectives."""
    if objectives == 1 or kind in MULTI_OBJECTIVE:
        return
    if kind in DESIGNED | LEARNED or not getattr(optimizer_class(kind), "multi_objective", False):
        raise UserError(
            f"{kind} handles only one objective, and these problems have {objectives}; "
            f"choose from {', '.join(MULTI_OBJECTIVE)} or a class with multi_objective = True"
        )


def check_learned(kind: str) -> str:
    if not is_learned(kind):
        raise UserError(f"{kind} has no policy to train; choose from {', '.join(LEARNED)} or module:Class")
    return kind
