"""Live progress: a line for each event and, on a terminal, a bar below them."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice

from rich.progress import BarColumn, Progress, SpinnerColumn, TaskID, TextColumn, TimeElapsedColumn
from rich.text import Text

from branchwork.campaign.driver import Watcher
from branchwork.cli.output import console, plain
from branchwork.cli.views import STYLES
from branchwork.ledger.events import Closed, Event, Proposed, Recorded
from branchwork.ledger.history import History
from branchwork.report.outlook import time_left_text
from branchwork.report.wording import narrate, number
from branchwork.search.step_counts import count_steps
from branchwork.store.progress import Curves
from branchwork.study.study import Listener
from branchwork.study.time_left import TimeLeft, pace_of, time_left, time_left_by_steps

_MOST_SHOWN = 8
_BARS = "▁▂▃▄▅▆▇█"


@contextmanager
def live_progress(*, shows_time_left: bool = True) -> Iterator[tuple[Listener, Watcher | None]]:
    """Curves are shown on a terminal only."""
    screen = console(stderr=True)
    columns = (
        SpinnerColumn(),
        BarColumn(20),
        TimeElapsedColumn(),
        TextColumn("{task.description}", markup=False),
    )
    with Progress(*columns, console=screen, transient=True, disable=not screen.is_terminal) as progress:
        bar = progress.add_task("starting", total=None)
        running: dict[str, TaskID] = {}
        curves_now: dict[str, Curves] = {}
        latest: History | None = None
        heard_at = drawn_at = 0.0

        def summarize(history: History) -> None:
            nonlocal drawn_at
            drawn_at = time.monotonic()
            is_shown = shows_time_left and screen.is_terminal
            left = _time_left(history, history.clock + drawn_at - heard_at, curves_now) if is_shown else None
            rest = f"; {time_left_text(left)} left" if left and left.most else ""
            progress.update(bar, description=_summary(history) + rest)

        def listen(history: History, event: Event) -> None:
            nonlocal latest, heard_at
            latest, heard_at = history, time.monotonic()
            # The advice that goes with the last entry is in the summary that follows.
            if not isinstance(event, Closed) and (line := narrate(history, event)):
                text = Text(plain(line), "dim" if isinstance(event, Proposed) else "")
                if isinstance(event, Recorded):
                    text.highlight_words([event.status], STYLES[event.status])
                    text.highlight_words(["new best"], "green")
                screen.print(text, soft_wrap=True)
            if isinstance(event, Recorded) and event.id in running:
                progress.remove_task(running.pop(event.id))
            total = history.campaign.budget.experiments
            done = len(history.experiments)
            # The final test is one step more, so that the bar keeps moving until the end.
            progress.update(bar, completed=done, total=total and total + 1)
            summarize(history)

        def watch(id: str, curves: Curves) -> None:
            if latest and not latest.has_scores:
                curves_now[id] = curves
            if latest and time.monotonic() - drawn_at >= 1:
                summarize(latest)
            if curves and (id in running or len(running) < _MOST_SHOWN):
                running[id] = running[id] if id in running else progress.add_task("", total=None)
                progress.update(running[id], description=plain(f"{id}  {_latest(curves)}"))

        yield listen, watch if screen.is_terminal else None


def _time_left(history: History, clock: float, curves: dict[str, Curves]) -> TimeLeft | None:
    """Until the first result, the running curves show how fast a budget of steps is spent."""
    if (left := time_left(history, clock)) or pace_of(history):
        return left
    steps = {id: count_steps(history, id, curves[id]).steps for id in history.in_flight.keys() & curves}
    return time_left_by_steps(history, clock, steps)


def _latest(curves: Curves) -> str:
    """Such as `step 3  loss 0.41 █▄▂`."""
    step = max(next(reversed(curve)) for curve in curves.values())
    shown = []
    for name, curve in islice(curves.items(), 3):
        values = [value for value in curve.values() if value is not None][-12:]
        low, high = min(values, default=0), max(values, default=0)
        bars = "".join(_BARS[int((value - low) / (high - low or 1) * (len(_BARS) - 1))] for value in values)
        shown.append(f"{name} {number(next(reversed(curve.values()))) or 'NaN'} {bars}")
    return "  ".join([f"step {number(step)}", *shown])


def _summary(history: History) -> str:
    best = f", best {number(history.best.score)} ({history.best.id})" if history.best else ""
    return f"{len(history.experiments)} recorded, {len(history.in_flight)} in flight{best}"
