"""Filling in the programs that Branchwork writes itself."""

from pathlib import Path
from pprint import pformat
from string import Template


def literal(value: object) -> str:
    """Python source for a value, in which a user's text can be nothing but text."""
    return pformat(value, width=100, compact=True, sort_dicts=False)


def program(name: str, **parts: str) -> str:
    """The template `name` in programs/, with each `$part` replaced by source."""
    file = Path(__file__).with_name("programs") / f"{name}.py.txt"
    return Template(file.read_text(encoding="utf-8")).substitute(parts)
