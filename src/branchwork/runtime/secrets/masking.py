"""Taking secrets out of text and files."""

import json
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Self
from urllib.parse import quote

from branchwork.runtime.secrets.recognition import by_form, secret_variables

_LARGEST_TEXT = 4 * 2**20
"""Bytes. A larger file is data or weights, and is not searched."""
_MASK = "<secret>"
_SHORTEST, _SHORTEST_WITHIN_A_WORD = 4, 8  # hiding a value such as `1` would garble a log


def is_distinctive(secret: str) -> bool:
    """Whether it would not turn up by chance, as the password `password` would in a vocabulary."""
    has_letter, has_digit = (bool(re.search(kind, secret)) for kind in (r"[A-Za-z]", r"\d"))
    return has_letter and len(secret) >= (7 if has_digit else 16 if secret.isalpha() else 10)


class Masks:
    """Replaces each known secret by `$NAME`, and any other that has a well-known form by `<secret>`."""

    def __init__(self, names: Mapping[str, str]) -> None:
        """`names` has the name of each known secret, by its value."""
        self._names = {
            spelling: name
            for secret, name in names.items()
            for spelling in _spellings(secret)
            if len(spelling) >= _SHORTEST
        }

    @classmethod
    def for_logs(cls, variables: Mapping[str, str], named: Iterable[str] = ()) -> Self:
        """Every secret in `variables`, and the values of those that are `named`, whatever they hold."""
        values = {variables.get(name, ""): name for name in named}
        long = {value: name for value, name in values.items() if len(value) >= _SHORTEST_WITHIN_A_WORD}
        return cls(secret_variables(variables) | long)

    @classmethod
    def for_data(cls, variables: Mapping[str, str]) -> Self:
        """For what a program may read again: only those secrets that cannot be mistaken for other text."""
        return cls(
            {secret: name for secret, name in secret_variables(variables).items() if is_distinctive(secret)}
        )

    def text(self, text: str) -> str:
        for secret in sorted(self._names, key=len, reverse=True):
            if secret in text and len(secret) >= _SHORTEST_WITHIN_A_WORD:
                text = text.replace(secret, f"${self._names[secret]}")
            elif secret in text:
                text = re.sub(rf"(?<![\w.]){re.escape(secret)}(?!\w)", f"${self._names[secret]}", text)
        parts, position = [], 0
        for start, end in sorted(by_form(text)):
            if start >= position:
                parts += [text[position:start], _MASK]
            position = max(position, end)
        return "".join(parts) + text[position:]

    def content(self, content: bytes) -> bytes:
        return os.fsencode(self.text(os.fsdecode(content)))

    def file(self, file: Path) -> bytes | None:
        """The masked content of a text file that holds a secret. None for any other file, or a link."""
        content = text_of(file)
        return masked if content and (masked := self.content(content)) != content else None


def text_of(file: Path) -> bytes | None:
    """The content of a text file. None for a link, or for a file that is large, binary or unreadable."""
    with suppress(OSError):
        if not file.is_symlink() and file.is_file() and file.stat().st_size <= _LARGEST_TEXT:
            with file.open("rb") as stream:
                return None if b"\0" in (start := stream.read(8192)) else start + stream.read()
    return None


def _spellings(secret: str) -> set[str]:
    """As it is, in a URL, in JSON and line by line, since a log is passed on in lines."""
    lines = {line for line in secret.splitlines() if len(line) >= 32}
    return {secret, quote(os.fsencode(secret), safe=""), json.dumps(secret)[1:-1], *lines}
