"""Learning curves: what a stage has reported while it ran."""

import json
from collections.abc import Iterable, Mapping

from branchwork.store.layout import CampaignKeys, Stage, StageKeys
from branchwork.store.protocol import Store

Curve = dict[float, float | None]
"""One metric by step, in the order reported. None stands for NaN or an infinity."""
Curves = dict[str, Curve]
"""By the metric's name."""


def save_curves(store: Store, keys: StageKeys, curves: Mapping[str, Curve]) -> None:
    """As JSON Lines, with one line for each step."""
    lines: dict[float, dict[str, float | None]] = {}
    for name, curve in curves.items():
        for step, value in curve.items():
            lines.setdefault(step, {"step": step})[name] = value
    store.put(keys.progress, "".join(f"{json.dumps(lines[step])}\n" for step in sorted(lines)).encode())


def load_curves(store: Store, keys: StageKeys) -> Curves:
    """What the stage has reported so far. It may still be running."""
    curves: Curves = {}
    for line in (store.get(keys.progress) or b"").splitlines():
        metrics = json.loads(line)
        step = metrics.pop("step")
        for name, value in metrics.items():
            curves.setdefault(name, {})[step] = value
    return curves


def experiment_curves(
    store: Store, campaign: str, experiment: str, stages: Iterable[Stage] = ("train", "val")
) -> Curves:
    """The curves of an experiment's stages together. Of two with one name, the earlier stage's counts."""
    curves: Curves = {}
    for stage in stages:
        curves = load_curves(store, CampaignKeys(campaign).stage(experiment, stage)) | curves
    return curves
