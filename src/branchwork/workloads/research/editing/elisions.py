"""Lines that stand for code which a reply has left out."""

import difflib
import re

from branchwork.workloads.research.editing.replacing import filled

_COMMENT = re.compile(r"(?:^(?:--|%|;|\{?/\*|<!--|\"\"\")|(?:^|\s)(?:#|//|/\*))+\s*(.*)")
_DOTS = r"(?:\.\.\.|\u2026)"
_KEPT = (
    r"\b(?:unchanged|unmodified|untouched|omitted|as before|as above|as is|the same|same as|no changes?"
    r"|existing|previous|original|remaining|other|rest|keep|goes? here|snip)\b"
)
_CERTAIN = re.compile(
    rf"\W*{_DOTS}\W*$|\W*{_DOTS}.*{_KEPT}|.*{_KEPT}.*{_DOTS}\W*$|.*\bfor brevity\b"
    r"|\W*(?:the )?(?:rest|remainder) of (?:the |your )?(?:code|file|script|function|class|method|module)\b",
    re.IGNORECASE,
)
_POSSIBLE = re.compile(rf"\W*{_DOTS}|.*{_KEPT}", re.IGNORECASE)
_MOST_WORDS = 10
_BARE = re.compile(rf"[\[(<]?{_DOTS}(?:[\])>,;]|\s+[#(a-z].*)?|(?:def|class) .*: *\.\.\.(?:\s*#.*)?")
_STUBS = re.compile(r"\bProtocol\b|@(?:\w+\.)?(?:overload|abstractmethod)|>>> ")


def is_comment(line: str) -> bool:
    return bool(_COMMENT.match(line.strip())) and not re.match(
        r'\s*(?:#(?:include|define|if|endif)|""")', line
    )


def code_lines(text: str) -> list[str]:
    """Its lines without indentation, apart from blank ones and comments."""
    return [line for line in filled(text) if not is_comment(line)]


def elision(old: str, new: str) -> str | None:
    """The first line of `new` that stands for code of `old`.

    A comment such as "same as before" counts only where old code is missing.
    """
    before, after = filled(old), filled(new)
    known, has_stubs = set(before), _STUBS.search(new)
    for number, line in enumerate(after):
        if line in known:
            continue
        if _BARE.fullmatch(line) and not has_stubs:
            return line
        if not (comment := _COMMENT.search(line)):
            continue
        stands_alone = comment.start() == 0 or line.startswith("pass")
        if _CERTAIN.match(comment[1]) and (stands_alone or re.match(_DOTS, comment[1])):
            return line
        is_brief = len(comment[1].split()) <= _MOST_WORDS
        if (
            stands_alone
            and is_brief
            and _POSSIBLE.match(comment[1])
            and _replaces_code(before, after, number)
        ):
            return line
    return None


def _replaces_code(before: list[str], after: list[str], number: int) -> bool:
    """Whether old lines are gone at the comment `after[number]`, with no new code that it could describe."""
    opcodes = difflib.SequenceMatcher(None, before, after, autojunk=False).get_opcodes()
    _, start, end, _, new_end = next(opcode for opcode in opcodes if opcode[3] <= number < opcode[4])
    gone = code_lines("\n".join(before[start:end]))
    added = [line for line in code_lines("\n".join(after[number:new_end])) if not line.startswith("pass")]
    return bool(gone) and not added
