"""Finding quoted lines in a file, and replacing them."""

import difflib
import re
from collections.abc import Sequence

from branchwork.llm import Unusable
from branchwork.workloads.research.editing.forms import Replacement

_MOST_QUOTED = 30


def filled(text: str) -> list[str]:
    """Its lines that are not blank, without their indentation."""
    return [bare for line in text.split("\n") if (bare := line.strip())]


def holds_lines(text: str, part: str) -> bool:
    """Whether the lines of `part` follow each other in `text`, apart from indentation and blank lines."""
    wanted = filled(part)
    return (
        bool(wanted)
        and wanted[0] in text
        and "\n".join(["", *wanted, ""]) in "\n".join(["", *filled(text), ""])
    )


def occurs(search: str, text: str) -> bool:
    """Whether `replaced` can find it, once or more often."""
    return bool(search.strip()) and (search.strip() in text or holds_lines(text, search))


def replaced(name: str, text: str, edit: Replacement) -> str:
    """Whole lines are matched exactly, or else apart from white space, or else as a part of a line.

    Raises:
        Unusable: The quoted lines are not in `text` exactly once.
    """
    search = edit.search.strip()
    if not search:
        if text.strip():
            raise Unusable(f"a SEARCH text is empty. Quote the lines of {name} that are to be replaced.")
        return edit.text
    lines, wanted, new = text.split("\n"), _trimmed(edit.search), _trimmed(edit.text)
    spans = _spans(lines, wanted)
    if len(spans := _located(spans, lines, edit) or spans) == 1:
        quoted, actual = ([line for line in each if line.strip()] for each in (wanted, lines[spans[0]]))
        is_exact = list(map(indent, quoted)) == list(map(indent, actual))
        lines[spans[0]] = new if is_exact else _reindented(new, quoted, actual)
        return "\n".join(lines)
    within_a_line = re.compile(re.escape(search) + (r"(?![\w.])" if search[-1].isalnum() else ""))
    count, first = len(spans) or len(within_a_line.findall(text)), wanted[0].strip()[:80]
    if count == 1:
        return within_a_line.sub(lambda _: edit.text.strip(), text)
    if count:
        raise Unusable(f"the SEARCH text `{first}` is in {name} {count} times. Quote more lines around it.")
    raise Unusable(
        f"the SEARCH text that starts with `{first}` is not in {name}. Copy its lines exactly."
        + _most_alike(lines, wanted)
    )


def _spans(lines: Sequence[str], wanted: Sequence[str]) -> list[slice]:
    numbers = [number for number, line in enumerate(lines) if line.strip()]
    for bare in (str, str.rstrip, str.strip):
        have, want = [bare(lines[n]) for n in numbers], [bare(line) for line in wanted if line.strip()]
        if starts := [at for at in range(len(have)) if have[at : at + len(want)] == want]:
            return [slice(numbers[at], numbers[at + len(want) - 1] + 1) for at in starts]
    return []


def _located(spans: list[slice], lines: Sequence[str], edit: Replacement) -> list[slice]:
    """Of several places, the one that a diff points to. Its line number counts only if it is right."""
    heads = [number for number, line in enumerate(lines) if line.strip().startswith(edit.below)]
    if edit.below and len(heads) == 1:
        spans = [span for span in spans if span.start >= heads[0]]
        if edit.line is None:
            return spans[:1]
    blank = edit.search[: len(edit.search) - len(edit.search.lstrip())].count("\n")
    return [span for span in spans if span.start + 1 - blank == edit.line] or spans


def _most_alike(lines: Sequence[str], wanted: Sequence[str]) -> str:
    matcher = difflib.SequenceMatcher(None, [x.strip() for x in lines], [x.strip() for x in wanted], False)
    match = matcher.find_longest_match()
    if not "".join(wanted[match.b : match.b + match.size]).strip():
        return ""
    start = max(match.a - match.b, 0)
    return " The closest lines are:\n" + "\n".join(
        x[:200] for x in lines[start:][: len(wanted)][:_MOST_QUOTED]
    )


def _trimmed(text: str) -> list[str]:
    """Its lines, without blank ones at either end."""
    lines = text.split("\n")
    filled = [number for number, line in enumerate(lines) if line.strip()]
    return lines[filled[0] : filled[-1] + 1] if filled else []


def _reindented(new: list[str], quoted: list[str], actual: list[str]) -> list[str]:
    """Correct the new lines' indentation as the quoted lines' had to be corrected."""
    pairs = {(indent(one), indent(other)) for one, other in zip(quoted, actual, strict=True) if one.strip()}
    if len(meant := dict(pairs)) < len(pairs):
        raise Unusable(
            f"the lines after `{quoted[0].strip()[:80]}` are not indented as they are in the file."
        )

    def corrected(line: str) -> str:
        if outer := [known for known in meant if indent(line).startswith(known)]:
            return meant[max(outer, key=len)] + line.removeprefix(max(outer, key=len))
        least = min(meant, key=len)
        return meant[least][: max(len(meant[least]) - len(least) + len(indent(line)), 0)] + line.lstrip()

    return [corrected(line) if line.strip() else "" for line in new]


def indent(line: str) -> str:
    return line[: len(line) - len(line.lstrip())]
