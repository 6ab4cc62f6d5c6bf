"""Reading named numbers from what a script prints, through colours and progress bars, in bounded memory."""

import ast
import codecs
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

MOST_NAMES = 200
_LONGEST_LINE = 2**16
_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\))")
_LINE_END = re.compile(r"(\r*\n|[\r\x08]+)")
_QUALIFIER = r"(?i:(?:train|training|val|valid|validation|eval|dev|test|best) )"
_VALUE = r"""
    ["']? \s*+ [=:│] \s*+ ["']? (?: [A-Za-z_][\w.]*+ \( )?      # also tensor(0.9) and np.float64(0.9)
    (?P<value> [-+]? (?> (?:\d+\.\d+|\.\d+|\d+\.?) (?:[eE][-+]?\d+)? | (?i:nan|inf(?:inity)?) ) )
    (?: (?=m?s\b) | (?! \w | [.,:/-]\d | %\s*\| ) )             # not 3f2a, 1.2.3, 0,9, 12:30, 9/10 or a bar
"""


class MetricReader:
    """Finds `name=0.9`, `name: 0.9` and dicts. A name is always read whole: `val_loss` is not `loss`."""

    def __init__(
        self,
        wanted: Sequence[str],
        patterns: Sequence[tuple[str, re.Pattern[str]]],
        on_line: Callable[[str, dict[str, float]], object],
    ) -> None:
        """`wanted` names are kept however many others there are, and may hold any characters.

        Each of `patterns` gives its named groups, or else its first group under the name beside it.
        `on_line` is given each line, without its colours, and its new values.
        """
        self.last: dict[str, float] = {}
        self._wanted, self._patterns, self._on_line = wanted, patterns, on_line
        self._by_pattern = {group for name, pattern in patterns for group in pattern.groupindex or [name]}
        names = "|".join(
            [*map(re.escape, wanted), rf"{_QUALIFIER.replace(' ', '[ ]')}{{0,2}}[^\W\d][\w./@-]*+"]
        )
        self._pair = re.compile(rf"(?<![\w./@-]) (?P<name>{names}) {_VALUE}", re.VERBOSE)
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._rest, self._redrawing = "", False

    def feed(self, chunk: bytes) -> None:
        """Take in more output. An empty chunk marks its end."""
        text = self._rest + self._decoder.decode(chunk, final=not chunk) + ("" if chunk else "\n")
        held = "\r" if text.endswith("\r") else ""  # it may be half of a Windows line end
        *parts, rest = _LINE_END.split(text.removesuffix(held))
        for line, end in zip(parts[::2], parts[1::2], strict=True):
            redraws = not end.endswith("\n")
            self._read(line, redrawn=self._redrawing or redraws)
            self._redrawing = redraws
        if len(rest) > _LONGEST_LINE:  # from the next space on, so that no name is cut in two
            rest = rest[-_LONGEST_LINE // 2 :].partition(" ")[2]
        self._rest = rest + held

    def _read(self, line: str, *, redrawn: bool) -> None:
        """A progress bar shows one value many times, which counts once."""
        point, line = {}, _ESCAPE.sub("", line)
        for name, value in self._numbers(line):
            if not (redrawn and repr(self.last.get(name)) == repr(value)):
                point[name] = value
                if name in self.last or name in self._wanted or len(self.last) < MOST_NAMES:
                    self.last[name] = value
        if line:
            self._on_line(line, point)

    def _numbers(self, line: str) -> Iterator[tuple[str, float]]:
        for name, pattern in self._patterns:
            for found in pattern.finditer(line):
                for group, text in (found.groupdict() or {name: found[1]}).items():
                    with suppress(ValueError, TypeError):
                        yield group, float(text)
        if nested := _nested_dict(line):
            pairs = _flattened(nested, "")
        elif "=" in line or ":" in line or "│" in line:
            pairs = ((found["name"], float(found["value"])) for found in self._pair.finditer(line))
        else:
            return
        yield from ((name, value) for name, value in pairs if name not in self._by_pattern)


def _nested_dict(line: str) -> Mapping[Any, Any] | None:
    """A flat dict reads like any other line. A nested one may use a name twice, so it is parsed."""
    if line.count("{") > 1:
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                found = parse(line[line.index("{") : line.rindex("}") + 1])
                return found if isinstance(found, dict) else None
    return None


def _flattened(fields: Mapping[Any, Any], prefix: str) -> Iterator[tuple[str, float]]:
    for key, value in fields.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        elif type(value) in (int, float):
            yield f"{prefix}{key}", float(str(value))
