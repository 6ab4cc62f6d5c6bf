"""`branchwork status` and `list`: where campaigns stand."""

import json
import time
from contextlib import nullcontext
from typing import Annotated

import typer

from branchwork.cli.options import JsonOption, Name, StoreOption

_WATCH_SECONDS = 1.0


def list_campaigns(store: StoreOption = None, as_json: JsonOption = False) -> None:
    """List the campaigns in a store."""
    from branchwork import api
    from branchwork.api import session
    from branchwork.cli.output import console, say, table
    from branchwork.cli.views import styled
    from branchwork.errors import BranchworkError
    from branchwork.report.wording import number
    from branchwork.store.layout import campaign_names
    from branchwork.study.deletion import is_left_over, left_over_text

    opened, found, has_faults = session.resolve_store(store), [], False
    for name in (names := campaign_names(opened)):
        try:
            found.append(api.status(name, store=opened.url))
        except BranchworkError as error:
            if is_left_over(opened, name):
                say(left_over_text(name), "yellow")
            else:
                say(error, "red")
                has_faults = True
    if as_json:
        for each in found:
            print(json.dumps(each.model_dump(mode="json")))
    elif found:
        rows = (
            [
                s.name,
                styled(s.state),
                s.recorded,
                number(s.best_score),
                number(s.test_score) + " (self-scored)" * s.scores_itself
                if s.test and s.has_test_split
                else "",
            ]
            for s in found
        )
        console().print(table(["name", "state", "experiments", "best on validation", "test"], rows))
    elif not names:
        say(f"There are no campaigns in {opened.url}.")
    if has_faults:
        raise typer.Exit(1)


def status(
    name: Name,
    store: StoreOption = None,
    as_json: JsonOption = False,
    watch: Annotated[bool, typer.Option("--watch", help="Keep showing it until it stops running.")] = False,
) -> None:
    """Show where a campaign stands."""
    from rich.live import Live

    from branchwork.api import session
    from branchwork.cli.output import console
    from branchwork.cli.views import status_view
    from branchwork.ledger.log import Ledger
    from branchwork.report.status import status_of

    ledger, screen, shown = Ledger.of(session.resolve_store(store), name, packed=True), console(), None
    with Live(console=screen, auto_refresh=False, redirect_stdout=False) if watch else nullcontext() as live:
        while True:
            if (now := status_of(ledger.store, ledger.history)).state == "interrupted":
                now = status_of(ledger.store, ledger.read().history)  # its driver may have just finished
            is_redrawn = screen.is_terminal and not as_json  # elsewhere a countdown would add a line a second
            if (seen := now if is_redrawn else now.replace(seconds_left=None)) != shown:
                if as_json:
                    print(json.dumps(now.model_dump(mode="json")), flush=True)
                elif live and screen.is_terminal:
                    live.update(status_view(now), refresh=True)
                else:
                    screen.print(status_view(now), soft_wrap=True)
            if not watch or not now.is_live:
                return
            shown = seen
            time.sleep(_WATCH_SECONDS)
            ledger.read()
