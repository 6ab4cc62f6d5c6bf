"""The server of `branchwork ui` on a thread of this process, and on loopback."""

import socket
import threading
from contextlib import contextmanager

import uvicorn

from branchwork.ui.app import build_app
from branchwork.ui.ledgers import Ledgers


@contextmanager
def serving(store, password=None):
    """Yields its address, without the last slash."""
    app = build_app(Ledgers(store), password)
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, lifespan="off", ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()
