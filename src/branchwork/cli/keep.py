"""The commands that take a campaign out of its store: `report`, `export`, `prune` and `delete`."""

from pathlib import Path
from typing import Annotated

import typer

from branchwork.cli.options import Name, StoreOption


def report(
    name: Name,
    store: StoreOption = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The file.", show_default="NAME.html")
    ] = None,
) -> None:
    """Write a campaign's report, also while it runs: one HTML file that works offline."""
    from branchwork import api
    from branchwork.cli.output import plain

    print(plain(api.report(name, store=store, out=out)))


def export(
    name: Name,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="A new or empty folder.")] = None,
    store: StoreOption = None,
    experiment: Annotated[str | None, typer.Option(metavar="ID", help="Instead of the winner.")] = None,
    mlflow: Annotated[
        str | None,
        typer.Option(metavar="URI", help="Write every experiment as a run to this MLflow tracking URI."),
    ] = None,
) -> None:
    """Copy the winner's checkpoint, its params and the campaign's tables into a folder, or runs to MLflow."""
    from branchwork import api
    from branchwork.cli.output import plain
    from branchwork.errors import UserError

    if out is None and mlflow is None:
        raise UserError("give --out DIR, --mlflow URI or both")
    if out is None and experiment:
        raise UserError("--experiment chooses what --out gets; --mlflow writes every experiment")
    if out is not None:
        print(plain(api.export(name, out, store=store, experiment=experiment)))
    if mlflow is not None:
        written, present = api.export_mlflow(name, mlflow, store=store)
        print(f"MLflow has {written + present} runs of {name}, {written} of them new.")


def prune(
    name: Name,
    store: StoreOption = None,
    keep: Annotated[int, typer.Option(metavar="N", help="Spare the N best checkpoints as well.")] = 0,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would be freed.")] = False,
) -> None:
    """Free the checkpoints that can no longer be a parent or the winner. Scores and logs stay."""
    from branchwork import api
    from branchwork.runtime.disks import spell_bytes

    pruned = api.prune(name, store=store, keep=keep, dry_run=dry_run)
    ids, verb = pruned.experiments, "Would free" if dry_run else "Freed"
    which = f": {', '.join(ids[:20])}{', ...' * (len(ids) > 20)}" if ids else ""
    print(f"{verb} {spell_bytes(pruned.bytes)} from {len(ids)} checkpoint{'s' * (len(ids) != 1)}{which}")


def delete(
    name: Name,
    store: StoreOption = None,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
) -> None:
    """Remove a campaign that is not running, with all of its checkpoints."""
    from branchwork import api
    from branchwork.api import session
    from branchwork.cli.output import plain, say
    from branchwork.store.layout import check_exists

    check_exists(opened := session.resolve_store(store), name)
    if not yes:
        typer.confirm(plain(f"Delete {name} and its checkpoints from {opened.url}?"), abort=True, err=True)
    api.delete(name, store=opened.url)
    say(f"Deleted {name}.")
