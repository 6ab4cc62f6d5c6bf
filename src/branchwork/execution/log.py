"""What a stage printed, within a limit and without the secrets that it was given."""

import os
import threading
from collections.abc import Iterable, Mapping

from branchwork.runtime.disks import NO_ROOM

LIMIT = 2 * 2**20
"""Bytes kept: the first quarter of this and the last three."""
_TAIL_LINES, _TAIL_CHARACTERS = 20, 2000
_CREDENTIALS = ("AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "PREFECT_API_KEY", "PREFECT_API_AUTH_STRING")
_NEW_ATTEMPT = "[a new attempt starts here]"
_SHORTEST_SECRET = 8  # hiding a value such as `1` would garble the log
_BYTES_A_SECOND = 30_000


def is_due(written: int, saved: int, seconds: float) -> bool:
    """Whether to save a log that had `saved` bytes so many seconds ago.

    A store takes only whole values, so each new byte pays for sending four, and waiting pays for the rest.
    """
    return 4 * (written - saved) + _BYTES_A_SECOND * seconds >= min(written, LIMIT)


class Log:
    def __init__(self, forwarded: Iterable[str] = (), variables: Mapping[str, str] = os.environ) -> None:
        self._secrets = {
            os.fsencode(value): f"${name}".encode()
            for name in (*_CREDENTIALS, *forwarded)
            if len(value := variables.get(name, "")) >= _SHORTEST_SECRET
        }
        self._kept, self._lock = bytearray(), threading.Lock()
        self.written = self._told = 0

    def write(self, chunk: bytes) -> None:
        with self._lock:
            self.written += len(chunk)
            self._kept += chunk
            del self._kept[LIMIT // 4 : max(len(self._kept) - 3 * LIMIT // 4, 0)]

    def continue_from(self, earlier: bytes) -> None:
        """Start with the log of an earlier attempt, which `news` leaves out."""
        self.write(earlier.rstrip(b"\n") + f"\n{_NEW_ATTEMPT}\n".encode())
        self._told = len(self._kept)

    def redact(self, content: bytes) -> bytes:
        for secret, name in self._secrets.items():
            content = content.replace(secret, name)
        return content

    def content(self) -> bytes:
        with self._lock:
            kept, cut = bytearray(self._kept), self.written - len(self._kept)
        if cut:
            kept[LIMIT // 4 : LIMIT // 4] = f"\n[{cut:,} bytes left out]\n".encode()
        return self.redact(bytes(kept))

    def news(self, *, ended: bool = False) -> str:
        """What the last call left untold, in whole lines so that no secret is cut in two."""
        with self._lock:
            fresh = bytes(self._kept[self._told : LIMIT // 4])
            complete = ended and self.written <= LIMIT // 4
        if not complete:
            fresh = fresh[: fresh.rfind(b"\n") + 1]
        self._told += len(fresh)
        rest = "[the log goes on in the store]" if ended and not complete else ""
        return (self.redact(fresh).decode(errors="replace") + rest).rstrip()

    def tail(self) -> str:
        lines = self.content()[-4 * _TAIL_CHARACTERS :].decode(errors="replace").strip().splitlines()
        return "\n".join(lines[-_TAIL_LINES:])[-_TAIL_CHARACTERS:]

    def tells_of_a_full_disk(self) -> bool:
        """Whether this attempt's output ends with the system's message for a write that found no room."""
        return any(os.strerror(number) in self.tail().rpartition(_NEW_ATTEMPT)[2] for number in NO_ROOM)
