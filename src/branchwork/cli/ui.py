"""`branchwork ui`."""

import os
import signal
from typing import Annotated

import typer

from branchwork.cli.options import StoreOption
from branchwork.report.links import PORT


def ui(
    store: StoreOption = None,
    host: Annotated[
        str, typer.Option(help="The address to listen on. Any but loopback needs a password.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = PORT,
    password: Annotated[
        str | None,
        typer.Option(
            help="Asked of every visitor, under any user name. Others on this machine can see a flag, "
            "so prefer BRANCHWORK_UI_PASSWORD."
        ),
    ] = None,
) -> None:
    """Serve a store's campaigns to a browser: live, and read-only."""
    from branchwork.api.session import resolve_store
    from branchwork.cli.output import say
    from branchwork.ui.server import serve

    opened = resolve_store(store)

    def announce(url: str) -> None:
        print(url, flush=True)
        say(f"Showing the campaigns in {opened.url}. Ctrl-C stops it.")

    # uvicorn passes the signal on once it has shut down. These handlers make that exit status 130,
    # also in a shell's background job, which starts with SIGINT ignored.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.default_int_handler)
    serve(opened, host, port, password or os.environ.get("BRANCHWORK_UI_PASSWORD") or None, announce)
