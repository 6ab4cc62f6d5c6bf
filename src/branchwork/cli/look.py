"""The commands that read a store: `list`, `status`, `ledger`, `curves` and `logs`."""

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

    opened, found = session.resolve_store(store), []
    for name in (names := campaign_names(opened)):
        try:
            found.append(api.status(name, store=opened.url))
        except BranchworkError as error:
            say(error, "red")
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
                number(s.test_score if s.held_out else None),
            ]
            for s in found
        )
        console().print(table(["name", "state", "experiments", "best on validation", "test"], rows))
    elif not names:
        say(f"There are no campaigns in {opened.url}.")
    if len(found) < len(names):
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
    from branchwork.report.status import status_of
    from branchwork.store.ledger import Ledger

    ledger, screen, shown = Ledger.of(session.resolve_store(store), name, packed=True), console(), None
    with Live(console=screen, auto_refresh=False, redirect_stdout=False) if watch else nullcontext() as live:
        while True:
            if (now := status_of(ledger.store, ledger.history)).state == "interrupted":
                now = status_of(ledger.store, ledger.read().history)  # its driver may have just finished
            if now != shown:
                if as_json:
                    print(json.dumps(now.model_dump(mode="json")), flush=True)
                elif live and screen.is_terminal:
                    live.update(status_view(now), refresh=True)
                else:
                    screen.print(status_view(now), soft_wrap=True)
            if not watch or now.state != "running":
                return
            shown = now
            time.sleep(_WATCH_SECONDS)
            ledger.read()


def ledger(
    name: Name,
    store: StoreOption = None,
    as_json: JsonOption = False,
    running: Annotated[
        bool, typer.Option("--running", help="Add the experiments in flight, with their metrics so far.")
    ] = False,
) -> None:
    """Show every recorded experiment, in record order."""
    from branchwork.api import session
    from branchwork.cli.output import console
    from branchwork.cli.views import ledger_view
    from branchwork.report.curves import curves_of, latest_values, ledger_rows

    opened, history = session.read_campaign(name, store)
    if as_json:
        for row in ledger_rows(opened, history, running=running):
            print(json.dumps(row))
        return
    in_flight = curves_of(opened, history, history.in_flight if running else ())
    console().print(ledger_view(history, {id: latest_values(curves) for id, curves in in_flight}))


def curves(
    name: Name,
    experiment: Annotated[
        str | None,
        typer.Argument(metavar="[EXPERIMENT]", help="Its id; by default those in flight, or else the best."),
    ] = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show an experiment's learning curves, also while it runs."""
    from branchwork.api import session
    from branchwork.cli.output import console, say
    from branchwork.cli.views import curves_view
    from branchwork.report.curves import curves_of
    from branchwork.report.markers import leader

    opened, history = session.read_campaign(name, store, packed=True)
    usual = list(history.in_flight) or [leader(history) or next(reversed(history.proposals), "")]
    ids = [history.proposal(id).id for id in ([experiment] if experiment else usual)]
    found = dict(curves_of(opened, history, ids))
    if as_json:
        for id, own in found.items():
            for metric, curve in own.items():
                for step, value in curve.items():
                    print(json.dumps({"id": id, "metric": metric, "step": step, "value": value}))
    elif any(found.values()):
        console().print(curves_view(found))
    else:
        say(f"No curve has been reported by {', '.join(ids)}.")


def logs(
    name: Name,
    experiment: Annotated[
        str | None, typer.Argument(metavar="[EXPERIMENT]", help="Its id; by default the newest.")
    ] = None,
    store: StoreOption = None,
) -> None:
    """Print what an experiment's steps printed, also while they run."""
    from branchwork.api import session
    from branchwork.cli.output import plain, say
    from branchwork.store.layout import STAGES, CampaignKeys

    opened, history = session.read_campaign(name, store, packed=True)
    id = history.proposal(experiment or next(reversed(history.proposals), "")).id
    found = {stage: log for stage in STAGES if (log := opened.get(CampaignKeys(name).stage(id, stage).log))}
    for stage, log in found.items():
        say(f"── {id} {stage}", "bold")
        print(plain("\n".join(log.decode(errors="replace").splitlines())))
    if not found:
        say(f"{id} has printed nothing.")
