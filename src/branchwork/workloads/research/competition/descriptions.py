"""The files that describe a competition, as one text."""

import re
from collections.abc import Iterable
from html.parser import HTMLParser
from pathlib import Path

from branchwork.workloads.research.competition.names import (
    LABEL_WORDS,
    words,
)

_DESCRIPTION = re.compile(
    r"[^/]*(descr|readme|overview|task|evaluation|instruction|dictionary)[^/]*\.(md|txt|rst|html?)",
    re.IGNORECASE,
)


def is_description(path: str) -> bool:
    return bool(_DESCRIPTION.fullmatch(path)) and LABEL_WORDS.isdisjoint(words(path))


def read_description(files: Iterable[Path], encoding: str | None) -> str:
    """The text of all descriptions. Each after the first is headed by its file's name."""
    parts: list[str] = []
    for path in sorted(files, key=lambda path: path.stem.lower() != "description"):
        text = path.read_text(encoding or "utf-8-sig", errors="replace")
        if path.suffix.lower().startswith(".htm"):
            text = _PageText(text).text
        parts.append(f"## {path.name}\n\n{text.strip()}" if parts else text.strip())
    return "\n\n".join(parts)


class _PageText(HTMLParser):
    """The visible text of a web page."""

    def __init__(self, page: str) -> None:
        super().__init__()
        self._parts: list[str] = []
        self.feed(page)
        self.close()
        self.text = re.sub(r"\n\s*\n", "\n\n", "".join(self._parts))

    def handle_starttag(self, tag: str, attrs: object) -> None:
        if re.fullmatch(r"p|br|div|li|tr|pre|h\d|td|th", tag):
            self._parts.append(" " if tag in ("td", "th") else "\n")

    def handle_data(self, data: str) -> None:
        if self.cdata_elem not in ("script", "style"):
            self._parts.append(data)
