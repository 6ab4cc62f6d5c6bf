"""Live progress: a line for each event and, on a terminal, a bar below them."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.text import Text

from branchwork.cli.output import console, plain
from branchwork.cli.views import STYLES
from branchwork.driving.driver import Listener
from branchwork.report.wording import narrate, number
from branchwork.search.events import Event, Proposed, Recorded
from branchwork.search.history import History


@contextmanager
def live_progress() -> Iterator[Listener]:
    screen = console(stderr=True)
    columns = (
        SpinnerColumn(),
        BarColumn(20),
        TimeElapsedColumn(),
        TextColumn("{task.description}", markup=False),
    )
    with Progress(*columns, console=screen, transient=True, disable=not screen.is_terminal) as progress:
        bar = progress.add_task("starting", total=None)

        def listen(history: History, event: Event) -> None:
            if line := narrate(history, event):
                text = Text(plain(line), "dim" if isinstance(event, Proposed) else "")
                if isinstance(event, Recorded):
                    text.highlight_words([event.status], STYLES[event.status])
                screen.print(text, soft_wrap=True)
            total = history.campaign.budget.experiments
            done = len(history.experiments)
            # The final test is one step more, so that the bar keeps moving until the end.
            progress.update(bar, completed=done, total=total and total + 1, description=_summary(history))

        yield listen


def _summary(history: History) -> str:
    best = f", best {number(history.best.result.score)} ({history.best.id})" if history.best else ""
    return f"{len(history.experiments)} recorded, {len(history.in_flight)} in flight{best}"
