"""The commands that take a campaign out of its store: `report`, `export` and `delete`."""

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
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new or empty folder.")],
    store: StoreOption = None,
    experiment: Annotated[str | None, typer.Option(metavar="ID", help="Instead of the winner.")] = None,
) -> None:
    """Copy the winner's checkpoint, its params and the campaign's tables into a folder."""
    from branchwork import api
    from branchwork.cli.output import plain

    print(plain(api.export(name, out, store=store, experiment=experiment)))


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
