"""Putting values into a command's arguments. They are never given to a shell."""

import json
import re
from collections.abc import Collection, Iterable, Mapping, Sequence

from pydantic import JsonValue

_PLACEHOLDER = re.compile(r"\{([^{}]+)\}")
_NAMES_ITS_VALUE = re.compile(r"-|[^\s{=]+=")


def placeholders(arguments: Iterable[str]) -> set[str]:
    """Every word that stands in braces."""
    return {name for argument in arguments for name in _PLACEHOLDER.findall(argument)}


def spelled(value: JsonValue) -> str:
    """Text as it is, true and false as Python writes them, and the rest as JSON."""
    return str(value) if isinstance(value, str | bool) else json.dumps(value, separators=(",", ":"))


def fill(arguments: Sequence[str], values: Mapping[str, str], absent: Collection[str]) -> list[str]:
    """Replace each `{name}` that has a value. Other braces stay as they are.

    An option whose value is `absent` is left out, whether it is written `--x={x}`, `x={x}` or `--x {x}`. A
    positional argument becomes empty, so that the others keep their places.
    """
    blanks = dict.fromkeys(absent, "")
    filled: list[str] = []
    for before, argument in zip(("", *arguments), arguments, strict=False):
        if not placeholders([argument]) & blanks.keys() or re.search(r"\s", argument):
            known = {**blanks, **values}
            filled.append(_PLACEHOLDER.sub(lambda found: known.get(found[1], found[0]), argument))  # noqa: B023
        elif _NAMES_ITS_VALUE.match(argument):
            continue
        elif re.fullmatch(r"--?[A-Za-z][^=\s{]*", before):
            filled.pop()
        else:
            filled.append("")
    return filled
