"""A private Prefect server, for a run that names none.

Prefect's own temporary server outlives a killed driver, and two of them race in one database's migrations.
"""

import os
import secrets
import shutil
import sqlite3
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from http.client import HTTPConnection
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

from branchwork.errors import BranchworkError
from branchwork.runtime.environment import loopback_without_proxy, variables
from branchwork.runtime.machine import free_port
from branchwork.runtime.processes import guarded

_START_SECONDS = 300
_SERVER = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_SERVER_UI_ENABLED": "false",
    "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
    "PREFECT__SERVER_FINAL": "1",
}


def names_a_server() -> bool:
    """Whether Prefect's settings name a server. Loading Prefect takes seconds, so its sources come first."""
    home = Path(os.environ.get("PREFECT_HOME") or "~/.prefect").expanduser()
    sources = {
        Path(os.environ.get("PREFECT_PROFILES_PATH") or home / "profiles.toml"): b"PREFECT_API_URL",
        Path(".env"): b"PREFECT_API_URL",
        Path("prefect.toml"): b"url",
        Path("pyproject.toml"): b"tool.prefect",
    }
    if os.environ.get("PREFECT_API_URL"):
        return True
    if "prefect" not in sys.modules and not any(
        file.is_file() and word in file.read_bytes() for file, word in sources.items()
    ):
        return False
    with _quiet_console():
        from prefect.settings import get_current_settings

        return bool(get_current_settings().api.url)


def _quiet_console() -> AbstractContextManager[None]:
    """Branchwork shows its own progress. Prefect reads this as it loads."""
    return variables({"PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL"})


@contextmanager
def prefect_session(cache: Path) -> Iterator[Callable[[], None]]:
    """Use the server that Prefect's settings name, or else a private one. Yields a wait for its start."""
    with _quiet_console():
        from prefect.settings import get_current_settings

        if get_current_settings().api.url:
            yield _check_named_server
            return
        password = f"branchwork:{secrets.token_hex(16)}"  # other users of this machine can reach loopback
        # Nobody will read its events, and storing them holds up the record limit for seconds at a time.
        extra = {"PREFECT__SERVER_WEBSERVER_ONLY": "1", "PREFECT_SERVER_API_AUTH_STRING": password}
        with prefect_server(cache, extra) as (url, wait), _client_of(url, password):
            yield wait


@contextmanager
def prefect_server(cache: Path, settings: dict[str, str]) -> Iterator[tuple[str, Callable[[], None]]]:
    """Start a server on a new database. Yields its API's URL at once, with a wait for its start."""
    port, migrated = free_port(), cache / f"prefect-{version('prefect')}.db"
    command = [sys.executable, "-P", "-m", "uvicorn", "--factory", "prefect.server.api.server:create_app"]
    command += ["--host", "127.0.0.1", "--port", str(port), "--log-level", "error"]
    with TemporaryDirectory(prefix="branchwork-prefect-") as folder:
        home = Path(folder)
        if migrated.exists():  # halves the start
            shutil.copyfile(migrated, home / "prefect.db")
        env = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
        env |= _SERVER | settings | {"PREFECT_HOME": folder}
        with (
            (home / "log").open("wb") as log,
            guarded(command, cwd=home, env=env, scratch=home, output=log) as server,
        ):

            def wait() -> None:
                _await_health(server, port, home / "log")
                if not migrated.exists():
                    _keep_copy(home / "prefect.db", migrated)

            yield f"http://127.0.0.1:{port}/api", wait


@contextmanager
def _client_of(url: str, password: str) -> Iterator[None]:
    from prefect.events.worker import EventsWorker
    from prefect.settings import temporary_settings

    with (
        temporary_settings({"api.url": url, "api.auth_string": password, "logging.to_api.enabled": False}),
        variables(loopback_without_proxy(os.environ)),
    ):
        try:
            yield
        finally:
            EventsWorker.drain_all(timeout=5)  # or it tries the stopped server at exit


def _check_named_server() -> None:
    from prefect.client.orchestration import get_client

    with get_client(sync_client=True) as client:
        if fault := client.api_healthcheck():
            raise BranchworkError(
                f"no Prefect server answers at {client.api_url} ({fault}); "
                "start it, or unset PREFECT_API_URL to use a private one"
            )


def _await_health(server: subprocess.Popen[bytes], port: int, log: Path) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(OSError), closing(HTTPConnection("127.0.0.1", port, timeout=5)) as connection:
            connection.request("GET", "/api/health")
            if connection.getresponse().status == 200:
                return
        time.sleep(0.1)
    raise BranchworkError(f"the private Prefect server did not start: {log.read_text()[-1000:]}")


def _keep_copy(database: Path, copy: Path) -> None:
    """A cache that cannot be written only costs time."""
    draft = copy.with_suffix(f".{os.getpid()}")
    with suppress(OSError, sqlite3.Error), closing(sqlite3.connect(database)) as connection:
        copy.parent.mkdir(parents=True, exist_ok=True)
        connection.execute("VACUUM INTO ?", (str(draft),))
        draft.replace(copy)
