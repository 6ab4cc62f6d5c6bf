"""The searches that the default is measured against. Each spends exactly its budget of training units.

Like Branchwork, each may return any checkpoint that it made, and validates its best three again.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import optuna
from pydantic import TypeAdapter
from training import Model, Params, Task

from branchwork.config.space import Choice, Space

optuna.logging.set_verbosity(optuna.logging.ERROR)


class Checkpoint(NamedTuple):
    loss: float
    model: Model
    params: Params


class Trainer:
    """Counts the units that a search spends."""

    def __init__(self, task: Task, budget: int, seed: int) -> None:
        self.task, self.budget, self.seed = task, budget, seed
        self.space, self.rng = (
            TypeAdapter(Space).validate_python(task.space),
            np.random.default_rng([seed, 1]),
        )
        self.made: list[Checkpoint] = []

    @property
    def left(self) -> int:
        return self.budget - len(self.made)

    def draw(self) -> Params:
        return {name: axis.from_unit(self.rng.random()) for name, axis in self.space.items()}

    def train(self, parent: Checkpoint | None, params: Params, units: int = 1) -> Checkpoint:
        for _ in range(units):
            model = self.task.train(parent.model if parent else None, params, self.rng)
            loss = self.task.loss(model, "val", self.seed)
            self.made.append(parent := Checkpoint(loss if math.isfinite(loss) else math.inf, model, params))
        assert parent is not None
        return parent

    def test_loss(self) -> float:
        assert self.left == 0, "every search spends the same"
        finalists = ranked(self.made)[:3]
        winner = min(finalists, key=lambda each: self.task.loss(each.model, "val", self.seed + 10**6))
        return self.task.loss(winner.model, "test", self.seed + 2 * 10**6)


def ranked(checkpoints: list[Checkpoint]) -> list[Checkpoint]:
    return sorted(checkpoints, key=lambda each: each.loss)


def random_search(trainer: Trainer) -> None:
    """6 settings of 4 units on a budget of 24, and 12 of 8 on 96."""
    units = round(math.sqrt(trainer.budget / 1.5)) if trainer.task.inherits else 1
    while trainer.left:
        trainer.train(None, trainer.draw(), min(units, trainer.left))


def halving(trainer: Trainer) -> None:
    """Successive halving (Karnin et al. 2013): a third go on, and the rungs share the budget equally."""
    alive = [trainer.train(None, trainer.draw()) for _ in range(max(8, trainer.budget // 4))]
    for rungs_left in range(round(math.log(len(alive), 3)), 0, -1):
        alive = ranked(alive)[: round(len(alive) / 3) if rungs_left > 1 else 1]
        units = trainer.left // rungs_left // len(alive)
        alive = [trainer.train(each, each.params, units) for each in alive]


def population(trainer: Trainer) -> None:
    """PBT (Jaderberg et al. 2017): after each unit the worst quarter copies the best quarter, perturbed."""
    size = round(math.sqrt(trainer.budget / 1.5))
    members = [trainer.train(None, trainer.draw()) for _ in range(size)]
    while trainer.left:
        members = ranked(members)
        for place in range(1, size // 4 + 1):
            donor = members[trainer.rng.integers(size // 4)]
            members[-place] = donor._replace(params=_perturbed(trainer, donor.params))
        members = [trainer.train(each, each.params) for each in members]


def _perturbed(trainer: Trainer, params: Params) -> Params:
    """Each value times 0.8 or 1.2, or with a chance of a quarter drawn anew."""
    changed, drawn = dict(params), trainer.draw()
    for name, axis in trainer.space.items():
        if axis.per != "trace" and trainer.rng.random() < 0.25:
            changed[name] = drawn[name]
        elif axis.per != "trace" and not isinstance(axis, Choice):
            changed[name] = axis.from_unit(axis.to_unit(params[name] * trainer.rng.choice([0.8, 1.2])))
    return changed


def suggested(trial: optuna.Trial, space: Space) -> Params:
    params: dict[str, Any] = {}
    for name, axis in space.items():
        if isinstance(axis, Choice):
            params[name] = axis.value_at(trial.suggest_categorical(name, range(axis.size)))
        elif axis.type == "int":
            params[name] = trial.suggest_int(name, int(axis.low), int(axis.high), log=axis.log)
        else:
            params[name] = trial.suggest_float(name, axis.low, axis.high, log=axis.log)
    return params


def tpe_hyperband(trainer: Trainer) -> None:
    """Optuna's TPE and Hyperband pruner, with trials of up to 9 units on a budget of 24, and 18 on 96."""
    longest = round(9 * math.sqrt(trainer.budget / 24)) if trainer.task.inherits else 1
    study = optuna.create_study(
        study_name=str(trainer.seed),  # decides each trial's bracket
        sampler=optuna.samplers.TPESampler(seed=trainer.seed),
        pruner=optuna.pruners.HyperbandPruner(1, longest) if longest > 1 else None,
    )
    while trainer.left:
        trial, latest = study.ask(), None
        params = suggested(trial, trainer.space)
        for step in range(1, min(longest, trainer.left) + 1):
            latest = trainer.train(latest, params)
            trial.report(latest.loss, step)
            if step < longest and (trial.should_prune() or math.isinf(latest.loss) or not trainer.left):
                study.tell(trial, state=optuna.trial.TrialState.PRUNED)
                break
            if step == longest:
                study.tell(trial, latest.loss)


PEERS: dict[str, Callable[[Trainer], None]] = {
    "random": random_search,
    "halving": halving,
    "PBT": population,
    "TPE": tpe_hyperband,
}
NEED_PARENTS = ("halving", "PBT")
