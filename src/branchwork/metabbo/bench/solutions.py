"""Pictures of what was found: fronts, peaks, tasks or paths. Each shows a function's first run."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from branchwork.charts import TONES, Chart, Dot, Line, Marker, line_chart
from branchwork.charts.files import save_figure
from branchwork.metabbo.bench.results import BenchResults
from branchwork.metabbo.outcomes import Floats
from branchwork.metabbo.suites.lookup import problems_of
from branchwork.metabbo.targets import TARGETS

_GREY = TONES - 1
_MOST_DOTS, _MOST_LINES = 50, 20

_Found = Mapping[str, Floats]


def plot_solutions(results: BenchResults, path: Path) -> None:
    """Writes nothing for a measure that has no such picture."""
    own, request, charts = next(iter(results.outcomes.values())).own, results.request, []
    if not own or not own.solutions or own.score_name not in _PICTURES:
        return
    problems = problems_of(request.items()[:: len(request.instances)])
    for function, problem in zip(request.functions, problems, strict=True):
        measured = {name: results.on_function(name, function).own for name in results.outcomes}
        found = {name: one.solutions[0] for name, one in measured.items() if one}
        charts.append(_PICTURES[own.score_name](problem, found)._replace(title=f"f{function}"))
    save_figure(path, charts)


def _scatter(x: str, y: str, found: _Found, background: list[Line], *, log_y: bool = False) -> Chart:
    """Each optimizer's points `(n, 2)` as dots."""
    spanned = [Line(name, tone, points.tolist()) for tone, (name, points) in enumerate(found.items())]
    dots = [Dot(*point, Marker("", line.tone)) for line in spanned for point in line.points]
    keys = [line._replace(points=()) for line in spanned]
    return line_chart(x, y, spanned + background, log_y=log_y)._replace(lines=keys + background, dots=dots)


def _evenly(rows: Floats, most: int) -> Floats:
    return rows[rows[:, 0].argsort()][:: -(-len(rows) // most)]


def _fronts(problem: Any, found: _Found) -> Chart:
    if problem.objectives == 2:
        front = Line("front", _GREY, _evenly(np.asarray(problem.front), 200).tolist(), faint=True)
        thinned = {name: _evenly(values, _MOST_DOTS) for name, values in found.items()}
        return _scatter("objective 1", "objective 2", thinned, [front])
    lines = [
        Line(name, tone, list(enumerate(point, 1)), faint=place > 0)
        for tone, (name, values) in enumerate(found.items())
        for place, point in enumerate(_evenly(values, _MOST_LINES).tolist())
    ]
    return line_chart("objective", "value", lines)


def _errors(x: str, y: str, found: _Found) -> Chart:
    numbered = {
        name: np.stack([np.arange(1, len(errors) + 1), errors.clip(min=TARGETS[-1])], 1)[np.isfinite(errors)]
        for name, errors in found.items()
    }
    return _scatter(x, y, numbered, [], log_y=True)


def _paths(problem: Any, found: _Found) -> Chart:
    ring = np.exp(1j * np.linspace(0, 2 * np.pi, 25))
    threats = (east + 1j * north + radius * ring for east, north, radius in problem.threats.tolist())
    circles = [Line("threat", _GREY, [(z.real, z.imag) for z in edge], faint=True) for edge in threats]
    paths = problem.waypoints(torch.tensor(np.stack(list(found.values()))))[..., :2].tolist()
    return line_chart("x", "y", [Line(name, tone, paths[tone]) for tone, name in enumerate(found)] + circles)


_PICTURES: dict[str, Callable[[Any, _Found], Chart]] = {
    "hypervolume": _fronts,
    "peak ratio": lambda problem, found: _errors("global optimum", "lowest error near it", found),
    "task targets": lambda problem, found: _errors("task", "error", found),
    "cost ratio": _paths,
}
