"""Files as a prompt shows them: whole, in part, or as an outline."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import PurePosixPath

from branchwork.llm.replies import estimate_tokens
from branchwork.workloads.research.code import Code, plain

_DEFINITION = re.compile(
    r"(?:(?:export|default|pub|public|static|async) )*"
    r"(?:def|class|function|fn|func|struct|enum|trait|interface|module) (?:\([^)]*\) )?(\w+)"
    r"|(\w[\w.]*) *<- *function|\w[\w:<>*& ]*[ *&]([\w:]+)\([^;{]*(?:\{.*)?$|(\w+) ?\(\) *\{"
)
_MOST_DEFINITIONS = 40


def listing(code: Code) -> str:
    """Each file under its name, in a fence that is longer than any within it."""
    return "\n\n".join(f"{name}\n{_fenced(name, text)}" for name, text in code.items())


def excerpt(name: str, text: str, first: int, last: int, tokens: int) -> str:
    """The lines from `first` to `last`, counted from 1, as far as they fit in `tokens`."""
    lines = plain(text).removesuffix("\n").split("\n")
    taken = leading(lines[first - 1 : last], tokens - estimate_tokens(name) - 30)
    if not taken:
        return ""
    heading = f"{name}, lines {first}-{first + len(taken) - 1} of {len(lines)}"
    return heading + "\n" + _fenced(name, "\n".join(taken))


def leading(lines: Iterable[str], tokens: int) -> list[str]:
    """The first of `lines` that together fit in `tokens`."""
    taken = []
    for line in lines:
        if (tokens := tokens - estimate_tokens(f"{line}\n")) < 0:
            break
        taken.append(line)
    return taken


def outline(
    names: Sequence[str], entry: Callable[[str], str], read: Callable[[str], str], tokens: int
) -> str:
    """A line for each file, with its definitions as far as they fit. If there are too many, also for folders.

    Args:
        names: The files, the most important first.
        entry: A file's line, without the definitions.
        read: A file's text.
        tokens: The longest that the outline may be.
    """
    lines, rest = leading(map(entry, names), tokens), []
    if len(lines) < len(names):
        folders = _folders(names, tokens // 2)
        lines = leading(lines, (tokens - _size(folders)) // 2 - 10)
        rest = [f"... and {len(names) - len(lines)} more. By folder:", *folders]
    tokens -= _size(lines + rest)
    for number, name in enumerate(names[: len(lines)]):
        if found := _summary(name, read(name)):
            if (tokens := tokens - estimate_tokens(f": {found}")) < 0:
                break
            lines[number] += f": {found}"
    return "\n".join(sorted(lines) + rest)


def _size(lines: Iterable[str]) -> int:
    return sum(estimate_tokens(f"{line}\n") for line in lines)


def _folders(names: Sequence[str], tokens: int) -> list[str]:
    """The folders with their counts of files, to the greatest depth that fits."""
    best: list[str] = []
    for depth in range(1, max(name.count("/") for name in names) + 2):
        counts = Counter("/".join(name.split("/")[:-1][:depth]) or "." for name in names)
        lines = leading((f"{folder}/ ({count} files)" for folder, count in counts.most_common()), tokens)
        if len(lines) < len(counts):
            return sorted(best or lines)
        best = lines
    return sorted(best)


def definitions(name: str, text: str) -> dict[str, int]:
    """The top-level functions and classes, each with the number of its line, in most usual languages."""
    if name.endswith((".md", ".txt")):
        return {}
    return {
        match[match.lastindex or 0]: number
        for number, line in enumerate(text.split("\n"), 1)
        if (match := _DEFINITION.match(line[:200])) and (match[1] or not name.endswith(".py"))
    }


def _summary(name: str, text: str) -> str:
    found = [f"{each}:{number}" for each, number in definitions(name, text).items()]
    more = f" and {len(found) - _MOST_DEFINITIONS} more" if len(found) > _MOST_DEFINITIONS else ""
    return ", ".join(found[:_MOST_DEFINITIONS]) + more


def _fenced(name: str, text: str) -> str:
    fence, suffix = "```", PurePosixPath(name).suffix
    while fence in text:
        fence += "`"
    return f"{fence}{'python' if suffix == '.py' else suffix[1:]}\n{plain(text).rstrip()}\n{fence}"
