"""Learning curves: what a stage has reported while it ran."""

import json
import math
from collections.abc import Iterable, Mapping

from branchwork.store.layout import CampaignKeys, Stage, StageKeys
from branchwork.store.protocol import Store

Curve = dict[float, float | None]
"""One metric by step, in the order reported. None stands for NaN or an infinity."""
Curves = dict[str, Curve]
"""By the metric's name."""

MOST_METRICS = 100
MOST_POINTS = 2000
"""Of one curve. Past this, every other point of its later part is dropped."""


def add_point(curves: Curves, step: float, metrics: Mapping[str, float]) -> None:
    """Add each metric's value at `step` to its curve. If `step` is NaN, it is the curve's next point."""
    for name, value in metrics.items():
        if name in curves or len(curves) < MOST_METRICS:
            _extend(curves.setdefault(name, {}), step, value)


def _extend(curve: Curve, step: float, value: float) -> None:
    """A step that is not beyond the last replaces what follows it, as when training resumes from earlier."""
    if not math.isfinite(step):
        step = next(reversed(curve), 0) + 1
    while curve and next(reversed(curve)) >= step:
        curve.popitem()
    if len(curve) >= MOST_POINTS:
        for dropped in list(curve)[MOST_POINTS // 4 :: 2]:
            del curve[dropped]
    curve[int(step) if step == int(step) else step] = value if math.isfinite(value) else None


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
