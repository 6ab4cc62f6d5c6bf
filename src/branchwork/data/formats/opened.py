"""What each reader is given."""

import hashlib
import io
import re
from dataclasses import dataclass
from typing import BinaryIO

from branchwork.config.data import ReadOptions

EMBEDDED_FOLDER = "embedded"
CODE_FENCE = "```"
FENCED = f"this is a Markdown code fence; delete the lines that start with {CODE_FENCE}"


@dataclass(frozen=True)
class OpenedFile:
    """A data file, decompressed and at its start."""

    stream: BinaryIO
    name: str
    """What messages call it."""
    options: ReadOptions
    embedded: dict[str, bytes]
    """The files found inside the data set so far, by the path that items give for them."""

    def text(self) -> io.TextIOWrapper:
        return io.TextIOWrapper(self.stream, encoding=self.options.encoding or "utf-8-sig")

    def embed(self, content: bytes, original_name: str = "") -> str:
        """Keep a binary value as a file, and return its path. Equal content has one path."""
        suffix = re.search(r"\.[a-z0-9]{1,8}$", original_name.lower())
        path = f"{EMBEDDED_FOLDER}/{hashlib.sha256(content).hexdigest()}{suffix[0] if suffix else ''}"
        self.embedded[path] = content
        return path
