"""`branchwork ledger`, `curves` and `logs`: what each experiment has left."""

import json
from typing import Annotated

import typer

from branchwork.cli.options import JsonOption, Name, StoreOption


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
    in_flight = curves_of(opened, history, history.unfinished if running else ())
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
    """Print what an experiment's stages printed, also while they run."""
    from branchwork.api import session
    from branchwork.cli.output import plain, say
    from branchwork.ledger.earlier_secrets import stored_masks
    from branchwork.store.layout import STAGES, CampaignKeys

    opened, history = session.read_campaign(name, store, packed=True)
    id = history.proposal(experiment or next(reversed(history.proposals), "")).id
    found = {stage: log for stage in STAGES if (log := opened.get(CampaignKeys(name).stage(id, stage).log))}
    masks = stored_masks(opened, history)
    for stage, log in found.items():
        say(f"── {id} {stage}", "bold")
        print(plain("\n".join(masks.content(log).decode(errors="replace").splitlines())))
    if not found:
        say(f"{id} has printed nothing.")
