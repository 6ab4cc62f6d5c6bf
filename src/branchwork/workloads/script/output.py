"""Cutting a script's output into lines, through colours and progress bars, in bounded memory."""

import codecs
import re
from collections.abc import Iterator
from typing import NamedTuple

_LONGEST_LINE = 2**16
ESCAPE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\))")
_LINE_END = re.compile(r"(\r*+\n|[\r\x08]+)")
_AWAITS_VALUE = re.compile(r"\w:")
_WRAPPED_VALUE = re.compile(r"\s*-?\d+\.\d+(?:e[-+]?\d+)?(?!\S)")
_JOINED = re.compile(r"([^\d\s]\D{3}).*?\.\d+[%)]?(?=\1)")


class Line(NamedTuple):
    text: str
    """Without its colours."""
    redrawn: bool = False
    """Whether it is one state of a line that is written over, as a progress bar is."""
    ended: bool = True
    """False for the last line, if the output stops before its line end."""


class LineSplitter:
    """Gives the same lines however the output is cut into chunks. Of a very long line it keeps the end."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8-sig")("replace")
        self._rest, self._shortened = "", False
        self._overwritten: str | None = None
        """The text that the next line is written over."""
        self._waiting: Line | None = None
        """A line that ends in a name and a colon, whose value may be on the next."""

    def feed(self, chunk: bytes) -> Iterator[Line]:
        """The lines that this chunk completes."""
        text = self._rest + self._decoder.decode(chunk)
        whole = text.rstrip("\r\x08")  # what follows may make these a Windows line end
        held = "\x08" if "\x08" in text[len(whole) :] else text[len(whole) :][:1]
        *parts, rest = _LINE_END.split(whole)
        for line, end in zip(parts[::2], parts[1::2], strict=True):
            yield from self._as_meant(self._line(line, end))
        self._rest = self._shorten(rest) + held

    def close(self) -> Iterator[Line]:
        """The lines that were still open when the output ended."""
        text, self._rest = self._rest + self._decoder.decode(b"", final=True), ""
        line = text.rstrip("\r\x08")
        yield from self._as_meant(self._line(line, text[len(line) :]))
        if self._waiting:
            yield self._waiting

    def _as_meant(self, line: Line) -> Iterator[Line]:
        """Joins a line that Rich has wrapped, and parts the lines that two processes printed at once."""
        if waiting := self._waiting:
            self._waiting = None
            if _WRAPPED_VALUE.match(line.text):
                line = line._replace(text=f"{waiting.text.rstrip()} {line.text.lstrip()}")
            else:
                yield waiting
        while line.text.find(line.text[:4], 1) > 0 and (first := _JOINED.match(line.text)):
            yield Line(first[0], line.redrawn)
            line = line._replace(text=line.text[first.end() :])
        if len(line.text) < _LONGEST_LINE and _AWAITS_VALUE.match(line.text.rstrip()[-2:]):
            self._waiting = line
        elif line.text:
            yield line

    def _line(self, text: str, end: str) -> Line:
        text = self._shorten(text)
        if self._shortened:  # from the next space on, so that no name is cut in two
            text, self._shortened = text.partition(" ")[2], False
        if "\x1b" in text:
            text = ESCAPE.sub("", text)
        under, returns = self._overwritten, end[-1:] in ("\r", "\x08")
        self._overwritten = text if returns else None
        # tqdm wipes its bar with spaces to make room for an ordinary line.
        redrawn = returns or (under is not None and (not under.isspace() or "%|" in text))
        return Line(text, redrawn, bool(end))

    def _shorten(self, text: str) -> str:
        while len(text) > _LONGEST_LINE:
            text, self._shortened = text[_LONGEST_LINE // 2 :], True
        return text
