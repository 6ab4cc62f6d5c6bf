"""Campaigns with metrics, curves, logs and feedback, for the tests of the report, the server and exports."""

import math
import random

from branchwork.store.checkpoints import Checkpoints
from branchwork.store.layout import CampaignKeys
from branchwork.store.progress import save_curves
from branchwork.store.results import StageResult, save_result
from branchwork.store.trees import scan_folder
from support.simulation import Simulation

MARKUP = "</pre><script>window.ran = true</script><img src=x onerror=alert(1)>"
SPACE = {
    "lr": {"low": 1e-4, "high": 1, "log": True},
    "dropout": {"low": 0, "high": 0.5},
    "optimizer": {"choices": ["adam", "sgd"]},
    "momentum": {"low": 0, "high": 0.99, "when": {"optimizer": "sgd"}},
}


def report_curves(store, id, curves, name="trial"):
    save_curves(store, CampaignKeys(name).stage(id, "train"), curves)


def give_files(store, id, folder, name="trial"):
    """Make `folder` the checkpoint of an experiment, in place of the one that it has."""
    keys = CampaignKeys(name).stage(id, "train")
    tree = Checkpoints(store, name).save(id, "train", "attempt", scan_folder(folder), folder)
    store.delete(keys.result)
    save_result(store, keys, StageResult(folder="attempt", tree=tree))


def training(store, name="trial", epochs=12):
    """An outcome for `Simulation.search`. Only `lr` matters to the score, and a large one diverges."""

    def outcome(proposal):
        rng, lr = random.Random(proposal.seed), proposal.params["lr"]
        if lr > 0.6:
            return "train exited with status 1\nTraceback (most recent call last):\nValueError: diverged"
        level = 0.95 - 0.08 * (math.log10(lr) + 1.8) ** 2
        accuracy = {n: level * (1 - 0.6 / n**1.5) + rng.gauss(0, 0.004) for n in range(1, epochs + 1)}
        loss = {n: -math.log(value) for n, value in accuracy.items()}
        report_curves(store, proposal.id, {"val_acc": accuracy, "loss": loss}, name)
        log = "".join(f"epoch {n}: loss={loss[n]:.4f} val_acc={accuracy[n]:.4f}\n" for n in loss)
        store.put(CampaignKeys(name).stage(proposal.id, "train").log, log.encode())
        metrics = {"val_acc": accuracy[epochs], "latency_ms": 1 + 8 * level * rng.random()}
        return StageResult(scores=[rng.gauss(level, 0.01) for _ in range(8)], metrics=metrics, seconds=20)

    return outcome


def trained(store, name="trial", experiments=12, **fields):
    """A finished campaign's history."""
    fields = {"space": SPACE, "budget": {"experiments": experiments}} | fields
    with Simulation(store, name=name, **fields) as simulation:
        return simulation.search(training(store, name), seconds=10).conclude().history
