"""Live progress: a line for each event and, on a terminal, a bar below them."""

import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from itertools import islice

from rich.progress import BarColumn, Progress, SpinnerColumn, TaskID, TextColumn, TimeElapsedColumn
from rich.text import Text

from branchwork.campaign.driver import Sighting, Watcher
from branchwork.cli.output import console, plain
from branchwork.cli.views import STYLES
from branchwork.ledger.events import Closed, Event, Judged, Proposed, Recorded
from branchwork.ledger.history import History
from branchwork.report.jobs import WITHOUT_THE_QUEUE, job_name, short_reason
from branchwork.report.outlook import time_left_text
from branchwork.report.wording import narrate, number
from branchwork.search.step_counts import count_steps
from branchwork.store.progress import Curves
from branchwork.study.study import Listener
from branchwork.study.time_left import TimeLeft, pace_of, time_left, time_left_by_steps

_MOST_SHOWN, _MOST_SHOWN_WAITING = 8, 4
_BARS = "▁▂▃▄▅▆▇█"


@contextmanager
def live_progress(
    *, shows_time_left: bool = True
) -> Iterator[tuple[Listener, Watcher | None, Callable[[str], None]]]:
    """Curves are shown on a terminal only. The last of the three prints a line above the bar."""
    screen = console(stderr=True)
    columns = (
        SpinnerColumn(),
        BarColumn(20),
        TimeElapsedColumn(),
        TextColumn("{task.description}", markup=False),
    )
    with Progress(*columns, console=screen, transient=True, disable=not screen.is_terminal) as progress:
        bar = progress.add_task("starting", total=None)
        rows = _Rows(progress)
        curves_now: dict[str, Curves] = {}
        latest: History | None = None
        clock = heard_at = drawn_at = 0.0

        def summarize(history: History) -> None:
            nonlocal drawn_at
            drawn_at = time.monotonic()
            is_shown = shows_time_left and screen.is_terminal
            left = (
                _time_left(history, clock + drawn_at - heard_at, curves_now, rows.waiting)
                if is_shown
                else None
            )
            rest = f"; {time_left_text(left)} left" if left and left.most else ""
            rest += WITHOUT_THE_QUEUE if rest and rows.waiting else ""
            progress.update(bar, description=_summary(history, len(rows.waiting)) + rest)

        def listen(history: History, event: Event) -> None:
            nonlocal latest, clock, heard_at
            latest, clock, heard_at = history, history.clock, time.monotonic()
            # The advice that goes with the last entry is in the summary that follows.
            if not isinstance(event, Closed) and (line := narrate(history, event)):
                text = Text(plain(line), "dim" if isinstance(event, Proposed) else "")
                if isinstance(event, Recorded | Judged):
                    text.highlight_words([event.status], STYLES[event.status])
                    text.highlight_words(["new best"], "green")
                screen.print(text, soft_wrap=True)
            if isinstance(event, Recorded):
                rows.remove(event.id)
            total = history.campaign.budget.experiments
            done = len(history.experiments)
            # The final test is one step more, so that the bar keeps moving until the end.
            progress.update(bar, completed=done, total=total and total + 1)
            summarize(history)

        def watch(seen: Sighting) -> None:
            nonlocal clock, heard_at
            clock, heard_at = seen.clock, time.monotonic()
            if latest and not latest.has_scores:
                curves_now[seen.id] = seen.curves
            rows.show(seen)
            if latest and time.monotonic() - drawn_at >= 1:
                summarize(latest)

        def say(line: str) -> None:
            screen.print(Text(plain(line)), soft_wrap=True)

        yield listen, watch if screen.is_terminal else None, say


class _Rows:
    """A row for each of the first few runs that have curves or a job. Its time stops while its job waits."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._shown: dict[str, TaskID] = {}
        self._with_jobs: set[str] = set()
        self.waiting: set[str] = set()

    def show(self, seen: Sighting) -> None:
        id, job, is_waiting = seen.id, seen.job, bool(seen.job and seen.job.waiting)
        if job:
            self._with_jobs.add(id)
        elif id in self._with_jobs:  # its job has ended
            self.remove(id)
        (self.waiting.add if is_waiting else self.waiting.discard)(id)
        alike = sum((other in self.waiting) == is_waiting for other in self._shown)
        has_room = alike < (_MOST_SHOWN_WAITING if is_waiting else _MOST_SHOWN)
        if id not in self._shown and has_room and (job or seen.curves):
            self._shown[id] = self._progress.add_task("", total=None, start=False)
        if id not in self._shown:
            return
        self._set_running(self._shown[id], not is_waiting)
        state = f"waiting ({short_reason(job.waiting)})" if job and is_waiting else None
        if parts := [part for part in (job and job_name(job), state or _latest(seen.curves)) if part]:
            self._progress.update(self._shown[id], description=plain("  ".join([id, *parts])))

    def remove(self, id: str) -> None:
        self.waiting.discard(id)
        self._with_jobs.discard(id)
        if id in self._shown:
            self._progress.remove_task(self._shown.pop(id))

    def _set_running(self, row: TaskID, is_running: bool) -> None:
        task, now = next(task for task in self._progress.tasks if task.id == row), self._progress.get_time()
        if is_running:
            task.start_time, task.stop_time = now - (task.elapsed or 0), None
        elif task.started and task.stop_time is None:
            task.stop_time = now


def _time_left(
    history: History, clock: float, curves: dict[str, Curves], waiting: Collection[str]
) -> TimeLeft | None:
    """Until the first result, the running curves show how fast a budget of steps is spent."""
    if (left := time_left(history, clock, waiting=waiting)) or pace_of(history):
        return left
    steps = {id: count_steps(history, id, curves[id]).steps for id in history.in_flight.keys() & curves}
    return time_left_by_steps(history, clock, steps)


def _latest(curves: Curves) -> str:
    """Such as `step 3  loss 0.41 █▄▂`."""
    if not curves:
        return ""
    step = max(next(reversed(curve)) for curve in curves.values())
    shown = []
    for name, curve in islice(curves.items(), 3):
        values = [value for value in curve.values() if value is not None][-12:]
        low, high = min(values, default=0), max(values, default=0)
        bars = "".join(_BARS[int((value - low) / (high - low or 1) * (len(_BARS) - 1))] for value in values)
        shown.append(f"{name} {number(next(reversed(curve.values()))) or 'NaN'} {bars}")
    return "  ".join([f"step {number(step)}", *shown])


def _summary(history: History, waiting: int) -> str:
    best = f", best {number(history.best.score)} ({history.best.id})" if history.best else ""
    queued = f", {waiting} in the queue" if waiting else ""
    pending = f", {len(history.pending)} being confirmed" if history.pending else ""
    return f"{len(history.experiments)} recorded, {len(history.in_flight)} in flight{queued}{pending}{best}"
