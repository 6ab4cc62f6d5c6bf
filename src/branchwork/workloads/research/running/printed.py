"""What a run printed, made fit for a prompt."""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby

from branchwork.llm.prompts import clip
from branchwork.workloads.script.output import ESCAPE

MOST_SHOWN = 6000
"""Characters, of the beginning and the end together."""
_LONGEST_LINE = 2000
_KEPT_BYTES = 2**20
_WARNING = re.compile(r"warn", re.IGNORECASE)
_WRITES_OVER = re.compile(r"[\r\x08]+")


class Printed:
    """Holds the beginning and the end of an output of any length."""

    def __init__(self) -> None:
        self._head, self._tail, self._is_cut = bytearray(), bytearray(), False

    def write(self, chunk: bytes) -> None:
        room = _KEPT_BYTES - len(self._head)
        self._head += chunk[:room]
        self._tail += chunk[room:]
        self._is_cut |= len(self._tail) > _KEPT_BYTES
        del self._tail[:-_KEPT_BYTES]

    def shown(self, rewrite: Callable[[str], str]) -> str:
        """Without colours, the earlier states of progress bars, and repeats.

        Args:
            rewrite: Is applied before the text is shortened, so that it sees each secret or path whole.
        """
        parts = [self._head, self._tail]
        if self._is_cut:  # a word that the cut has split may be part of a secret
            parts = [
                *self._head.rsplit(None, 1)[:1],
                bytearray(b"\n[...]\n"),
                *self._tail.split(None, 1)[-1:],
            ]
        text = rewrite(ESCAPE.sub("", b"".join(parts).decode(errors="replace")))
        lines = []
        for line, same in groupby(_with_each_warning_once(filter(None, map(_last_state, text.split("\n"))))):
            count = sum(1 for _ in same)
            lines.append(clip(line, _LONGEST_LINE) + f" [{count:,} times]" * (count > 1))
        return clip("\n".join(lines), MOST_SHOWN)


def _last_state(line: str) -> str:
    return next(filter(None, map(str.rstrip, reversed(_WRITES_OVER.split(line)))), "")


def _with_each_warning_once(lines: Iterable[str]) -> Iterator[str]:
    """A warning may go on over several lines, which are dropped while they are as they were before."""
    warned: set[str] = set()
    pairs: set[tuple[str, str]] = set()
    previous, is_repeat = "", False
    for line in lines:
        if _WARNING.search(line):
            is_repeat = line in warned
            warned.add(line)
        else:
            is_repeat = is_repeat and (previous, line) in pairs and line[0].isspace()
        if not is_repeat:
            yield line
        pairs.add((previous, line))
        previous = line
