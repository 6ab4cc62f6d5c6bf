"""Markdown tables of results. Seeds are averaged first, so errors and intervals are over tasks."""

import math
from collections import defaultdict
from collections.abc import Callable
from statistics import fmean

from results import Row
from scipy import stats

from branchwork.statistics import mean_interval

Runs = dict[tuple[str, int], Row]
"""By task and seed."""
SERIAL_BUDGET = 20


def regret_table(rows: list[Row], figure: str, against: str) -> str:
    """The mean and standard error of `figure`, and each search's paired difference to `against`."""
    cells = _by_search_and_budget([row for row in rows if figure in row])
    searches, budgets = sorted({search for search, _ in cells}), sorted({budget for _, budget in cells})

    def mean(search: str, budget: int) -> str:
        runs = cells[search, budget]
        means = _task_means({key: row[figure] for key, row in runs.items()})
        error = f" ± {stats.sem(means):.3f}" if len(means) > 1 else ""
        return f"{fmean(means):.3f}{error} ({len(runs)} runs)" if runs else ""

    def difference(search: str, budget: int) -> str:
        one, other = cells[search, budget], cells[against, budget]
        gaps = _task_means({key: one[key][figure] - other[key][figure] for key in one.keys() & other.keys()})
        interval = gaps and mean_interval(gaps)
        return f"{fmean(gaps):+.3f} ({interval[0]:+.3f} to {interval[1]:+.3f})" if interval else ""

    def lines(title: str, names: list[str], cell: Callable[[str, int], str]) -> str:
        return _markdown(
            [title, *budgets], [[name, *(cell(name, each) for each in budgets)] for name in names]
        )

    tables = [lines(f"{figure} ± standard error", searches, mean)]
    if against in searches:
        others = [search for search in searches if search != against]
        tables.append(lines(f"minus {against} (95% interval)", others, difference))
    return "\n\n".join(tables)


def time_table(rows: list[Row]) -> str:
    """When the mean regret on 8 slots reaches that at which one slot ends, as a share of that slot's time."""
    cells, lines = _by_search_and_budget(rows), []
    for search, budget in sorted(key for key in cells if key[0].endswith("-8")):
        wide, serial = cells[search, budget], cells[search.replace("-8", "-1"), SERIAL_BUDGET]
        if not (keys := wide.keys() & serial.keys()):
            continue
        target, seconds = (fmean(serial[key][name] for key in keys) for name in ("regret", "seconds"))
        times = sorted({time for key in keys for time, _ in wide[key]["progress"]})
        reached = next((t for t in times if fmean(_regret_at(wide[key], t) for key in keys) <= target), None)
        at_a_quarter = fmean(_regret_at(wide[key], seconds / 4) for key in keys)
        share = "never" if reached is None else f"{reached / seconds:.2f}"
        lines.append([search, budget, len(keys), f"{target:.3f}", f"{at_a_quarter:.3f}", share])
    serial_title = f"one slot's regret at {SERIAL_BUDGET}"
    return _markdown(
        ["search", "budget", "runs", serial_title, "regret at 1/4 of its time", "share of time"], lines
    )


def _regret_at(row: Row, time: float) -> float:
    return min((regret for when, regret in row["progress"] if when <= time), default=math.inf)


def _by_search_and_budget(rows: list[Row]) -> dict[tuple[str, int], Runs]:
    cells: dict[tuple[str, int], Runs] = defaultdict(dict)
    for row in rows:
        cells[row["search"], row["budget"]][row["task"], row["seed"]] = row
    return cells


def _task_means(values: dict[tuple[str, int], float]) -> list[float]:
    tasks = sorted({task for task, _ in values})
    return [fmean(value for (task, _), value in values.items() if task == each) for each in tasks]


def _markdown(titles: list[object], lines: list[list[object]]) -> str:
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in [titles, ["---"] * len(titles), *lines])
