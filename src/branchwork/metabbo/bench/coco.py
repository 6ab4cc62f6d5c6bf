"""A bench in COCO's data format, which `cocopp` reads and compares with the published archives."""

import re
from pathlib import Path

import numpy as np

from branchwork.metabbo.bench.results import BenchResults
from branchwork.metabbo.outcomes import Outcomes
from branchwork.metabbo.targets import TARGETS, milestones

_HEADER = "% f evaluations | g evaluations | best fitness - Fopt | measured fitness | best measured fitness"
COCO_SUITES = ("bbob", "bbob-noisy", "bbob-largescale")


def write_coco(results: BenchResults, folder: Path) -> list[Path]:
    """One folder for each optimizer; returns them."""
    request, folders = results.request, []
    instances = np.repeat(request.instances, request.runs)
    for name in results.outcomes:
        label = re.sub(r"[^A-Za-z0-9]+", "-", name).strip("-")
        while folder / label in folders:
            label += "+"
        folders.append(folder / label)
        for function in request.functions:
            outcomes = results.on_function(name, function)
            data = Path(f"data_f{function}", f"bbobexp_f{function}_DIM{request.dim}.dat")
            path = folder / label / data
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text("".join(_hits(outcomes, run) for run in range(len(instances))))
            path.with_suffix(".tdat").write_text(
                "".join(_curve(outcomes, run) for run in range(len(instances)))
            )
            ends = (
                f"{i}:{request.budget}|{error:.1e}"
                for i, error in zip(instances, outcomes.errors, strict=True)
            )
            (folder / label / f"bbobexp_f{function}_DIM{request.dim}.info").write_text(
                f"suite = '{request.suite}', funcId = {function}, DIM = {request.dim}, "
                f"Precision = 1.000e-08, algId = '{label}', logger = 'bbob', data_format = 'bbob-new2'\n"
                f"% Branchwork, seed {request.seed}\n{data.as_posix()}, {', '.join(ends)}\n"
            )
    return folders


def _hits(outcomes: Outcomes, run: int) -> str:
    """Only the time of each hit is kept, so the error written for it lies just below its target."""
    errors = {1: outcomes.curves[run, 0]}
    for target, time in zip(TARGETS, outcomes.hits[run].tolist(), strict=True):
        if time > 1:
            errors[time] = max(target * (1 - 1e-8), outcomes.errors[run])
    return _block(errors | {outcomes.evaluations: outcomes.errors[run]})


def _curve(outcomes: Outcomes, run: int) -> str:
    return _block(dict(zip(milestones(outcomes.evaluations), outcomes.curves[run].tolist(), strict=True)))


def _block(errors: dict[int, float]) -> str:
    lines = (f"{time} 0 {error:+.9e} {error:+.9e} {error:+.9e}\n" for time, error in errors.items())
    return f"{_HEADER}\n{''.join(lines)}"
