"""The lines EVOLVE-BLOCK-START and EVOLVE-BLOCK-END, which narrow what may be edited in a file."""

import re
import textwrap
from dataclasses import dataclass

from branchwork.llm import Unusable
from branchwork.workloads.research.code import digest
from branchwork.workloads.research.editing.elisions import code_lines, elision
from branchwork.workloads.research.editing.replacing import indent
from branchwork.workloads.research.prompting.listing import definitions

START, END = "EVOLVE-BLOCK-START", "EVOLVE-BLOCK-END"
_MARKER_LINE = re.compile(rf"(^.*(?:{START}|{END}).*\n?)", re.MULTILINE)


@dataclass(frozen=True)
class Region:
    """The part of a file that a block of code is meant for, and that code. Neither is indented."""

    old: str
    new: str
    before: str = ""
    after: str = ""
    margin: str = ""

    def file_with(self, text: str) -> str:
        return self.before + textwrap.indent(text, self.margin) + self.after


def marker_fault(text: str) -> str | None:
    """Why the file's markers do not form blocks."""
    found = [START if START in line else END for line in _MARKER_LINE.findall(text)]
    return None if found == [START, END] * (len(found) // 2) else f"each {START} needs one {END} after it"


def within_markers(name: str, old: str, new: str) -> str:
    """In a file with markers, `old` with the blocks of `new`. Outside them only blank lines may differ."""
    before, after = _MARKER_LINE.split(old), _MARKER_LINE.split(new)
    if len(before) == 1:
        if len(after) > 1:
            raise Unusable(f"it adds {START} or {END} to {name}.")
        return new
    if len(after) != len(before) or marker_fault(new):
        raise _moved(name)
    for outside in range(0, len(before), 4):  # then a marker, a block and a marker
        if digest({"": before[outside]}) != digest({"": after[outside]}):
            raise _changed_outside(name)
    before[2::4] = after[2::4]
    return "".join(before)


def region(name: str, old: str, new: str) -> Region:
    """Where the code `new` goes: in the place of the whole file, or between its markers. Raises Unusable."""
    parts, given = _MARKER_LINE.split(old), _MARKER_LINE.split(new)
    if len(parts) == 1:
        return Region(old, new)
    if marker_fault(new):
        raise _moved(name)
    outside = "".join(parts[::4])
    if len(given) > 1:
        extra = set(code_lines("".join(given[::4]))) - set(code_lines(outside))
        if any(not elision("", line) for line in extra):
            raise _changed_outside(name)
        if len(given) > 5:
            if len(given) != len(parts):
                raise _moved(name)
            parts[2::4] = given[2::4]
            return Region(old, "".join(parts))
    new = given[2] if len(given) > 1 else _without(new, parts[0], parts[-1])
    defined = definitions(name, new).keys()
    if defined & definitions(name, outside).keys():
        raise _changed_outside(name)
    blocks = range(2, len(parts), 4)
    meant = [at for at in blocks if len(blocks) == 1 or defined & definitions(name, parts[at]).keys()]
    if len(meant) != 1:
        raise Unusable(
            f"{name} has {len(blocks)} marked blocks. Give them all, each between its two markers."
        )
    at, inner = meant[0], textwrap.dedent(parts[meant[0]])
    first = next((line for line in parts[at].split("\n") if line.strip()), parts[at - 1])
    before, after = "".join(parts[:at]), "".join(parts[at + 1 :])
    return Region(inner, textwrap.dedent(new) if indent(first) else new, before, after, indent(first))


def _without(text: str, start: str, end: str) -> str:
    """A whole file whose marker lines were dropped, without the code before and after the block."""
    lines = text.split("\n")
    numbers = [number for number, line in enumerate(lines) if code_lines(line)]
    code, head, tail = code_lines(text), code_lines(start), code_lines(end)
    numbers = numbers[len(head) :] if code[: len(head)] == head else numbers
    numbers = numbers[: -len(tail)] if tail and code[-len(tail) :] == tail else numbers
    if not numbers or len(numbers) == len(code):
        return text
    return "\n".join(lines[numbers[0] : numbers[-1] + 1]) + "\n"


def _moved(name: str) -> Unusable:
    return Unusable(f"the lines {START} and {END} of {name} must stay as they are.")


def _changed_outside(name: str) -> Unusable:
    return Unusable(f"it changes {name} outside the lines between {START} and {END}. Imports may go inside.")
