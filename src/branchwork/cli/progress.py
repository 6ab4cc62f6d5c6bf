"""Live progress: a line for each event and, on a terminal, a bar below them."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice

from rich.progress import BarColumn, Progress, SpinnerColumn, TaskID, TextColumn, TimeElapsedColumn
from rich.text import Text

from branchwork.campaign.driver import Watcher
from branchwork.cli.output import console, plain
from branchwork.cli.views import STYLES
from branchwork.ledger.events import Event, Proposed, Recorded
from branchwork.ledger.history import History
from branchwork.report.wording import narrate, number
from branchwork.store.progress import Curves
from branchwork.study.study import Listener

_MOST_SHOWN = 8
_BARS = "▁▂▃▄▅▆▇█"


@contextmanager
def live_progress() -> Iterator[tuple[Listener, Watcher | None]]:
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

        def listen(history: History, event: Event) -> None:
            if line := narrate(history, event):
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
            progress.update(bar, completed=done, total=total and total + 1, description=_summary(history))

        def watch(id: str, curves: Curves) -> None:
            if curves and (id in running or len(running) < _MOST_SHOWN):
                running[id] = running[id] if id in running else progress.add_task("", total=None)
                progress.update(running[id], description=plain(f"{id}  {_latest(curves)}"))

        yield listen, watch if screen.is_terminal else None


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
