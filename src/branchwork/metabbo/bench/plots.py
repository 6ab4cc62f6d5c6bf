"""A bench as pictures."""

import math
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from branchwork.metabbo.bench.results import BenchResults
from branchwork.metabbo.targets import TARGETS, milestones

_COLUMNS = 4


def plot_ecdf(results: BenchResults, path: Path) -> None:
    request, figure = results.request, Figure(figsize=(7.5, 4.5), layout="constrained")
    axes = figure.subplots()
    lines = [
        axes.plot(milestones(request.budget), outcomes.ecdf())[0] for outcomes in results.outcomes.values()
    ]
    axes.set(xscale="log", ylim=(0, 1), xlabel="evaluations", ylabel="share of targets reached")
    axes.set_title(f"{len(request.functions)} BBOB functions, {request.dim}-D")
    axes.grid(alpha=0.3)
    axes.legend(lines, _labels(results), loc="upper left")
    figure.savefig(path, dpi=120)


def plot_convergence(results: BenchResults, path: Path) -> None:
    """Each function's median error over evaluations, with the band between its quartiles."""
    functions, evaluations = results.request.functions, milestones(results.request.budget)
    columns = min(_COLUMNS, len(functions))
    rows = math.ceil(len(functions) / columns)
    figure = Figure(figsize=(3 * columns + 2, 2.3 * rows + 0.7), layout="constrained")
    for place, function in enumerate(functions, 1):
        axes = figure.add_subplot(rows, columns, place, title=f"f{function}", xscale="log", yscale="log")
        for name in results.outcomes:
            errors = results.on_function(name, function).curves.clip(min=TARGETS[-1])
            low, median, high = np.quantile(errors, [0.25, 0.5, 0.75], axis=0)
            (line,) = axes.plot(evaluations, median)
            axes.fill_between(evaluations, low, high, color=line.get_color(), alpha=0.15, linewidth=0)
        axes.minorticks_off()
    figure.supxlabel("evaluations")
    figure.supylabel("error")
    figure.legend(figure.axes[0].lines, _labels(results), loc="outside right upper")
    figure.savefig(path, dpi=110)


def _labels(results: BenchResults) -> list[str]:
    return [name.replace("$", r"\$") for name in results.outcomes]  # a pair of them would start a formula
