"""Secrets in a campaign's keys. `<secret:NAME>` takes the place of each, and the variable NAME holds it."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from typing import Any

from branchwork.errors import UserError
from branchwork.runtime.secrets.masking import Masks, is_distinctive
from branchwork.runtime.secrets.recognition import (
    by_form,
    is_secret,
    looks_random,
    secret_variables,
    words_of,
)

OWN_PREFIX = "BRANCHWORK_"
"""How the variables start that are made for the secrets of a campaign."""
_REFERENCE = re.compile(r"<secret:(\w+)>")
_FLAG = re.compile(r"--?[A-Za-z][\w.-]*")
_ASSIGNMENT = re.compile(r"([+~-]*[A-Za-z][\w.-]*)=(.*)", re.DOTALL)
_PAIR = re.compile(
    r"""(?<![\w.-])(?=(?P<name>--?[A-Za-z][\w.-]*(?= )|[\w.-]+(?=["']?[=:]))["']?(?P<sign>[=:] ?| +)"""
    r"""(?P<quote>["'])?(?P<value>(?(quote)[^"']+|[^\s"'&;,}-][^\s"'&;,]*)))"""
)
"""A name and its value within a longer text, such as a shell line, a URL's query or JSON."""

_QUOTED_OPTION = re.compile(r"""(--[\w-]+)(=| |', ')([^\s'"<$-][^\s'"]*)""")
"""As an error quotes it, where its value may be cut short."""


class Hider:
    """Replaces secrets by references, and collects their values."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        """The secrets in `variables` are recognised wherever they stand."""
        self._known = [secret for secret in secret_variables(variables) if is_distinctive(secret)]
        self.found: dict[str, str] = {}
        """Each secret, by the name of its variable. No name depends on a value."""

    def hide(self, value: Any, name: str = "") -> Any:
        """A copy of a JSON value. `name` is its key, and a list is read as a command's arguments."""
        if isinstance(value, Mapping):
            return {key: self.hide(item, key) for key, item in value.items()}
        if isinstance(value, list | tuple):
            flags = [item if isinstance(item, str) and _FLAG.fullmatch(item) else "" for item in value]
            return [
                item if flag else self.hide(item, before)
                for item, flag, before in zip(value, flags, ["", *flags], strict=False)
            ]
        if not isinstance(value, str):
            return value
        if is_secret(name, value) and not (name.startswith("-") and value.startswith("--")):
            return self._reference(name, value)
        if (pair := _ASSIGNMENT.fullmatch(value)) and is_secret(pair[1], pair[2]) and " -" not in pair[2]:
            return f"{pair[1]}={self._reference(pair[1], pair[2])}"
        parts, position = [], 0
        for start, end, called in sorted(self._within(value), key=lambda span: (span[0], -span[1])):
            if start >= position:
                parts += [value[position:start], self._reference(called, value[start:end])]
                position = end
        return "".join(parts) + value[position:]

    def _within(self, text: str) -> Iterator[tuple[int, int, str]]:
        for pair in _PAIR.finditer(text):
            may_be_prose = pair["sign"].startswith(":") and not pair["quote"]
            if is_secret(pair["name"], pair["value"]) and (looks_random(pair["value"]) or not may_be_prose):
                yield *pair.span("value"), pair["name"]
        for start, end in by_form(text):
            yield start, end, "password" if text[end:].startswith("@") else "secret"
        for secret in self._known:
            for found in re.finditer(re.escape(secret), text):
                yield *found.span(), "secret"

    def _reference(self, name: str, secret: str) -> str:
        stem = OWN_PREFIX + "_".join(words_of(name)).upper()
        names = (f"{stem}_{number}" if number > 1 else stem for number in count(1))
        return f"<secret:{next(each for each in names if self.found.setdefault(each, secret) == secret)}>"


def referenced(value: Any) -> list[str]:
    """The variables that a JSON value refers to."""
    return list(dict.fromkeys(_REFERENCE.findall(json.dumps(value))))


def without_secrets(value: Any, variables: Mapping[str, str]) -> Any:
    """A copy of a JSON value that is the same whatever its secrets are, and however they are given."""
    return json.loads(_REFERENCE.sub("<secret>", json.dumps(Hider(variables).hide(value))))


@contextmanager
def masking_errors(variables: Mapping[str, str]) -> Iterator[None]:
    """For a block whose errors may quote a campaign's keys, also in part."""
    try:
        yield
    except UserError as error:
        message = Masks.for_data(variables).text(str(error))
        error.args = (_QUOTED_OPTION.sub(_without_value, Hider({}).hide(message)),)
        raise


def _without_value(option: re.Match[str]) -> str:
    return f"{option[1]}{option[2]}<secret>" if is_secret(option[1], option[3].ljust(8)) else option[0]


def reveal(value: Any, variables: Mapping[str, str]) -> Any:
    """A copy of a JSON value with the secrets in place of their references.

    Raises:
        UserError: One of the variables is not set.
    """
    if missing := [name for name in referenced(value) if not variables.get(name)]:
        raise UserError(f"set {', '.join(missing)} to the value that <secret:{missing[0]}> stands for")
    return json.loads(_REFERENCE.sub(lambda found: json.dumps(variables[found[1]])[1:-1], json.dumps(value)))
