"""What a stage printed, within a limit and without the secrets that it was given."""

import os
import re
import threading
from collections.abc import Iterable, Mapping

from branchwork.runtime.secrets.masking import Masks

LIMIT = 2 * 2**20
"""Bytes kept: the first quarter of this and the last three."""
_TAIL_LINES, _TAIL_CHARACTERS = 20, 2000
_CREDENTIALS = ("AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "PREFECT_API_KEY", "PREFECT_API_AUTH_STRING")
_NEW_ATTEMPT = "[a new attempt starts here]"
_LONGEST_SECRET = 2000
_BYTES_A_SECOND = 30_000


def is_due(written: int, saved: int, seconds: float) -> bool:
    """Whether to save a log that had `saved` bytes so many seconds ago.

    A store takes only whole values, so each new byte pays for sending four, and waiting pays for the rest.
    """
    return 4 * (written - saved) + _BYTES_A_SECOND * seconds >= min(written, LIMIT)


class Log:
    def __init__(self, forwarded: Iterable[str] = (), variables: Mapping[str, str] = os.environ) -> None:
        self._masks = Masks.for_logs(variables, (*_CREDENTIALS, *forwarded))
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
        return self._masks.content(content)

    def content(self) -> bytes:
        with self._lock:
            kept, cut = bytes(self._kept), self.written - len(self._kept)
        if not cut:
            return self.redact(kept)
        # A word that the cut has split may be part of a secret.
        head = re.sub(rb"\A\S{0,%d}" % _LONGEST_SECRET, b"", kept[: LIMIT // 4][::-1])[::-1]
        tail = re.sub(rb"\A\S{0,%d}" % _LONGEST_SECRET, b"", kept[LIMIT // 4 :])
        cut += len(kept) - len(head) - len(tail)
        return self.redact(head + f"\n[{cut:,} bytes left out]\n".encode() + tail)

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

    def last_words(self) -> str:
        """The end of what this attempt printed, which is longer than `tail`."""
        return self.content()[-16 * _TAIL_CHARACTERS :].decode(errors="replace").rpartition(_NEW_ATTEMPT)[2]
