"""A bench as pictures."""

from pathlib import Path

import numpy as np

from branchwork.charts import Line, line_chart, linear
from branchwork.charts.files import save_figure
from branchwork.metabbo.bench.results import BenchResults
from branchwork.metabbo.targets import TARGETS, milestones


def plot_ecdf(results: BenchResults, path: Path) -> None:
    """The mean score over evaluations: for COCO's targets, its runtime ECDF."""
    request, own = results.request, next(iter(results.outcomes.values())).own
    lines = [
        Line(name, tone, list(zip(milestones(request.budget), outcomes.anytime(), strict=True)))
        for tone, (name, outcomes) in enumerate(results.outcomes.items())
    ]
    chart = line_chart("evaluations", "", lines, log_x=True)._replace(
        y=linear(own.score_name if own else "share of targets reached", (0, 1))
    )
    dim = f", {request.dim}-D" if request.dim else ""
    save_figure(path, [chart], title=f"{request.suite}, {len(request.functions)} of its functions{dim}")


def plot_convergence(results: BenchResults, path: Path) -> None:
    """Each function's median error over evaluations, with the band between its quartiles."""
    evaluations, charts = milestones(results.request.budget), []
    own = next(iter(results.outcomes.values())).own
    error = own.error_name if own else "error"
    for function in results.request.functions:
        lines = []
        for tone, name in enumerate(results.outcomes):
            errors = results.on_function(name, function).curves.clip(min=TARGETS[-1])
            low, median, high = np.quantile(errors, [0.25, 0.5, 0.75], axis=0)
            band = list(zip(evaluations, low, high, strict=True))
            lines.append(Line(name, tone, list(zip(evaluations, median, strict=True)), band))
        charts.append(line_chart("evaluations", error, lines, log_x=True, log_y=True, title=f"f{function}"))
    save_figure(path, charts)
