"""`asha` on a real script, beside no stopping and beside Optuna's pruner on the same curves.

python benchmarks/search/stopping.py   # about 8 minutes, mostly asleep

Optuna's pruner is given the curves of the run without stopping. The seconds include starting each process,
and an epoch takes a quarter of a second, so with longer epochs the time saved is closer to the epochs saved.
"""

import os
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import optuna

from branchwork import api
from branchwork.ledger.history import History
from branchwork.ledger.log import Ledger
from branchwork.statistics import mean_interval
from branchwork.store import open_store
from branchwork.store.progress import experiment_curves

SEEDS = range(5, 15)  # the defaults were chosen after a look at 0 to 4
CAMPAIGN = {
    "workload": {"kind": "script", "run": ["branchwork-python", "train.py"], "metric": "val_loss"},
    "goal": "minimize",
    "space": {
        "lr": {"low": 1e-3, "high": 30, "log": True},
        "decay": {"low": 1e-6, "high": 1e-1, "log": True},
        "batch": {"choices": [32, 64, 128]},
    },
    "agent": "sobol",  # the same points with and without stopping
    "budget": {"experiments": 24},
    "confirm": 0,
    "resources": {"train": {"cpus": 0.25}},
}


def run(store: str, seed: int, stop: str | None) -> tuple[History, list[list[Any]]]:
    """The history, and each experiment's losses."""
    name = f"{stop}-{seed}"
    api.run(CAMPAIGN | {"name": name, "seed": seed, "search": {"parallel": 6, "stop": stop}}, store=store)
    history = Ledger.of(opened := open_store(store), name).history
    return history, [
        list(experiment_curves(opened, name, id)["val_loss"].values()) for id in history.proposals
    ]


def pruned(curves: list[list[float]]) -> tuple[float, int]:
    """The best loss and the epochs that Optuna's pruner would take, one trial at a time and with no delay."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study, epochs = optuna.create_study(pruner=optuna.pruners.SuccessiveHalvingPruner(1, 3)), 0
    for curve in curves:
        trial = study.ask()
        for step, loss in enumerate(curve, 1):
            trial.report(loss, step)
            epochs += 1
            if trial.should_prune():
                study.tell(trial, state=optuna.trial.TrialState.PRUNED)
                break
        else:
            study.tell(trial, curve[-1])
    return study.best_value, epochs


def measure(store: str, seed: int) -> dict[str, float]:
    (whole, curves), (stopped, shorter) = run(store, seed, None), run(store, seed, "asha")
    assert whole.best and stopped.best  # noqa: PT018
    seconds = [sum(each.result.seconds for each in h.experiments.values()) for h in (whole, stopped)]
    epochs, (their_loss, their_epochs) = sum(map(len, curves)), pruned(curves)
    decided = [stopped.stops[id].step if id in stopped.stops else len(curves[0]) for id in stopped.proposals]
    return {
        "loss, no stopping": whole.best.result.score or 0,
        "loss, asha": stopped.best.result.score or 0,
        "loss, Optuna": their_loss,
        "share of seconds, asha": seconds[1] / seconds[0],
        "share of epochs, asha": sum(map(len, shorter)) / epochs,
        "share of epochs up to the decision, asha": sum(decided) / epochs,
        "share of epochs up to the decision, Optuna": their_epochs / epochs,
    }


if __name__ == "__main__":
    os.chdir(Path(__file__).with_name("script"))
    with TemporaryDirectory() as scratch:
        rows = [measure(scratch, seed) for seed in SEEDS]
    for name in rows[0]:
        values = [row[name] for row in rows]
        print(f"{name}: {np.mean(values):.4f}, from", *np.round(mean_interval(values) or (), 4))
