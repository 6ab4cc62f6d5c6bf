"""Listening on an address, and running the web server there."""

import errno
import socket
import threading
from collections.abc import Callable
from ipaddress import ip_address

import uvicorn

from branchwork.errors import UserError
from branchwork.store import Store
from branchwork.store.layout import campaign_names
from branchwork.ui.app import build_app
from branchwork.ui.ledgers import Ledgers


def serve(store: Store, host: str, port: int, password: str | None, announce: Callable[[str], None]) -> None:
    """Run until SIGINT or SIGTERM. `announce` is given the address once connections are accepted.

    Raises:
        UserError: The address is in use or unknown, or is not loopback and there is no password.
        StoreError: The store cannot be reached.
    """
    with _listen(host, port, password) as listener:
        campaign_names(store)  # so that wrong keys or a missing bucket stop the command
        ledgers = Ledgers(store)
        threading.Thread(target=ledgers.read_all, daemon=True).start()
        config = uvicorn.Config(
            build_app(ledgers, password),
            log_level="warning",
            server_header=False,
            proxy_headers=False,  # the client's own address tells which user it is
            lifespan="off",
            ws="none",
            timeout_graceful_shutdown=2,
        )
        address, port, *_ = listener.getsockname()
        shown = (
            "localhost"
            if ip_address(address).is_unspecified
            else f"[{address}]"
            if ":" in address
            else address
        )
        announce(f"http://{shown}:{port}/")
        uvicorn.Server(config).run([listener])


def _listen(host: str, port: int, password: str | None) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host or "0.0.0.0", port, type=socket.SOCK_STREAM)[0]
        if not password and not ip_address(address[0]).is_loopback:
            raise UserError(
                f"other machines can reach {address[0]}, so it needs a password: set BRANCHWORK_UI_PASSWORD"
            )
        return socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        in_use = isinstance(error, OSError) and error.errno == errno.EADDRINUSE
        cause = "it is in use; choose another with --port, or 0 for any" if in_use else error
        raise UserError(f"cannot listen on port {port} of {host}: {cause}") from None
