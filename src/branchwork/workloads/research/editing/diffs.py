"""Reading unified diffs, and the form that starts with `*** Begin Patch`."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace

from branchwork.llm import Unusable
from branchwork.workloads.research.editing.forms import FORM, Replacement

_FILE = re.compile(r"\*\*\* (?:Update|Add) File: *(.+)|\+\+\+ ([^\t]+).*|diff --git a/.+ (b/.+)")
_REMOVAL = re.compile(r"\*\*\* (?:Delete File|Move to):.*|\+\+\+ /dev/null.*|rename from .*")
_HUNK = re.compile(r"@@(?:[^@+]*\+(\d+)[^@]*@@|[^@]*@@)?(.*)")
_NOTE = re.compile(
    r"\*\*\* (?:Begin|End) .*|index \w+\.\.\w+.*|(?:new file|old|new) mode \d+|\\ No newline.*"
)


def starts_diff(line: str, following: str) -> bool:
    starts = ("*** Begin Patch", "*** Update File:", "*** Add File:", "diff --git ", "@@ ")
    return line.startswith(starts) or (line.startswith("--- ") and following.startswith("+++ "))


def diff_length(lines: Sequence[str]) -> int:
    """How many of `lines` belong to the diff that starts there, outside any fence."""
    if ends := [number for number, line in enumerate(lines) if line.startswith("*** End Patch")]:
        return ends[0] + 1
    for number, line in enumerate(lines):
        is_list = number and not lines[number - 1] and re.match(r"- \w+ \w+ \w", line)
        if is_list or not (line[:1] in " +-@" or _FILE.fullmatch(line) or _NOTE.fullmatch(line)):
            return number
    return len(lines)


def read_diff(lines: Sequence[str], start: Replacement, files: Collection[str]) -> list[Replacement]:
    """A replacement for each hunk. `start` holds what the prose said of the diff. Raises Unusable."""
    hunks: list[tuple[Replacement, list[str]]] = [(replace(start, is_diff=True), [])]
    for line, following in zip(lines, [*lines[1:], ""], strict=True):
        last, body = hunks[-1]
        if _REMOVAL.fullmatch(line):
            raise Unusable("files cannot be deleted or renamed. Leave them, and edit what uses them.")
        if named := _FILE.fullmatch(line):
            name = named[named.lastindex or 0].strip()
            name = name if name in files or named[1] else re.sub(r"^[ab]/", "", name)
            hunks.append((replace(last, file=name, is_labelled=True, line=None, below=""), []))
        elif head := _HUNK.fullmatch(line):
            hunks.append((replace(last, line=int(head[1]) if head[1] else None, below=head[2].strip()), []))
        elif not (_NOTE.fullmatch(line) or starts_diff(line, following)):
            if line.strip(" \t") != "...":
                body.append(line if line[:1] in "+- " else f" {line}")
            else:
                hunks.append((replace(last, line=None), []))
    found = [
        replace(hunk, search=_side(body, "+"), text=_side(body, "-"))
        for hunk, body in hunks
        if any(line.startswith(("+", "-")) for line in body)
    ]
    if any(not hunk.search.strip() and hunk.file is None for hunk in found):
        raise Unusable(f"a diff has no old lines around its new ones, so their place is unknown. {FORM}")
    return found


def _side(body: Sequence[str], without: str) -> str:
    return "".join(f"{line[1:]}\n" for line in body if not line.startswith(without))
