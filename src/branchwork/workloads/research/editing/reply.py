"""Splitting a model's reply into its hypothesis and its pieces of code."""

import re
from collections import deque
from collections.abc import Sequence
from dataclasses import replace

from branchwork.llm import Unusable
from branchwork.workloads.research.code import Code, syntax_fault
from branchwork.workloads.research.editing.diffs import diff_length, read_diff, starts_diff
from branchwork.workloads.research.editing.forms import FORM, Block, CodeEdit, Replacement
from branchwork.workloads.research.editing.labels import label, mentioned
from branchwork.workloads.research.editing.replacing import holds_lines, occurs

_FENCE = re.compile(r"(?P<indent>\s*)(?P<marks>`{3,}|~{3,})(?P<info>[^`]*)")
_FENCE_AFTER_TEXT = re.compile(r"(.*\S) *(?<!`)(`{3,}\w*) *")
_SEARCH = re.compile(r"\s*(?:(?:<{3,}|-{3,}) ?SEARCH>?|<{5,} ?(?:ORIGINAL|HEAD))(?::? +(\S+))?\s*", re.I)
_DIVIDER = re.compile(r"\s*={5,9}\s*")
_REPLACE = re.compile(r"\s*(?:(?:>{3,}|\+{3,}) ?REPLACE|>{5,} ?UPDATED)\s*", re.I)
_THINKING = re.compile(r"\s*<(think|thinking)>", re.IGNORECASE)
_COMMENT = ("#", "//", "--", "<!--", "/*")
_LEAD_IN = re.compile(
    r"(?:^|(?<=[.!?] ))(?:Here|Below)(?:['\u2019]s| is| are) (?:(?![.!?] )[^\n])*: *$"
    r"|^[ #*]*(?:before|after|old|new|with|code|edits?|changes?)[ :*]*$",
    re.MULTILINE | re.IGNORECASE,
)
"""Words that only announce a block, such as "Here is the new code:"."""
_HEADING = re.compile(r"\A[\s#*]*hypothesis\**(?::\**|\n)", re.IGNORECASE)


def split_reply(reply: str, code: Code) -> tuple[str, list[CodeEdit]]:
    """The prose, and all code that the reply holds, in order. Raises Unusable if its form is broken."""
    if re.match(r"(?:#.*\n|\n)*(?:import|from|def) ", reply) and not syntax_fault(".py", reply):
        return "", [Block(None, f"{reply}\n", language="python")]
    reader = _Reader(reply, code)
    reader.read()
    prose = _HEADING.sub("", "\n".join(reader.prose))
    prose = _LEAD_IN.sub("", prose).strip() or prose.strip()
    return re.sub(r"\n{3,}", "\n\n", prose), reader.edits


class _Reader:
    def __init__(self, reply: str, code: Code) -> None:
        self._lines, self._code = deque(reply.replace("\r\n", "\n").split("\n")), code
        self.prose: list[str] = []
        self.edits: list[CodeEdit] = []
        self._lead: list[str] = []
        """The prose since the last code."""

    def read(self) -> None:
        while self._lines:
            line = self._lines.popleft()
            if _SEARCH.fullmatch(line):
                self._replacement(line, self._introduction())
            elif fence := _FENCE.fullmatch(line):
                self._fenced(fence)
            elif _REPLACE.fullmatch(line):
                raise Unusable(f"a REPLACE line has no SEARCH line before it. {FORM}")
            elif starts_diff(line, self._lines[0] if self._lines else ""):
                body = [line, *self._take(diff_length([line, *self._lines]) - 1)]
                self.edits += read_diff(body, self._introduction(), self._code)
            elif (tag := _THINKING.match(line)) and f"</{tag[1]}>" in (
                rest := "\n".join([line, *self._lines])
            ):
                self._lines = deque(rest.partition(f"</{tag[1]}>")[2].split("\n"))
            elif line.count("```") % 2 and (glued := _FENCE_AFTER_TEXT.fullmatch(line)):
                self._lines.extendleft([glued[2], glued[1]])
            else:
                self.prose.append(line)
                self._lead.append(line)

    def _introduction(self) -> Replacement:
        """An empty edit with what the prose says of the code that starts here."""
        lines, self._lead = [line for line in self._lead if line.strip()], []
        start = Replacement(None, "", "", "\n".join(lines))
        if lines and (name := label(lines[-1], self._code)):
            if lines[-1] in self.prose:
                del self.prose[-1 - self.prose[::-1].index(lines[-1])]
            return replace(start, file=name, is_labelled=True)
        named = [mentioned(line, self._code) for line in lines[-1:]]
        named += [label(line, self._code) for line in reversed(lines)]
        return replace(start, file=next(filter(None, named), None))

    def _fenced(self, fence: re.Match[str]) -> None:
        words = re.split(r"""[\s:={}"']+""", fence["info"].strip())
        start, language = self._introduction(), words[0].lower()
        if name := next(filter(None, (label(word, self._code) for word in words)), None):
            start = replace(start, file=name, is_labelled=True)
            language = "" if name == words[0] else language
        length = _block_length(list(self._lines), fence)
        body = [line.removeprefix(fence["indent"]) for line in self._take(length)]
        is_python = not syntax_fault(".py", "\n".join(body))  # whose strings may hold anything
        if any(map(_SEARCH.fullmatch, body)) and not is_python:
            rest, self._lines = self._lines, deque(body)
            self._replacements(start)
            self._lines = rest
        elif any(map(_REPLACE.fullmatch, body)) and not is_python:
            raise Unusable(f"a REPLACE line has no SEARCH line before it. {FORM}")
        elif self._lines:
            self._block(start, language, body)
        elif "".join(body).strip() and (language or start.file or is_python or not self.edits):
            raise Unusable("a fenced block is never closed.")
        self._take(1)

    def _block(self, start: Replacement, language: str, body: list[str]) -> None:
        if not (first := next((line for line in body if line.strip()), "")):
            return
        body = body[body.index(first) :]
        if language in ("diff", "patch", "udiff") or any(map(starts_diff, body[:2], [*body[1:3], ""])):
            self.edits += read_diff(body, start, self._code)
            return
        if language in ("math", "latex") and not start.file:
            self.prose += body
        name = label(first, self._code)
        if name and len(body) == 1 and not start.file:  # a file's name in a fence of its own
            self._lead = body
            return
        is_comment = first.lstrip().startswith(_COMMENT)
        if name and not start.is_labelled and (is_comment or first.strip() in self._code):
            start, body = replace(start, file=name, is_labelled=True), body[0 if is_comment else 1 :]
        self.edits.append(Block(start.file, "\n".join(body) + "\n", start.lead, start.is_labelled, language))

    def _replacements(self, start: Replacement) -> None:
        """Read the edits in one fence. Between them may stand names of files, comments and old lines."""
        while self._lines:
            line = self._lines.popleft()
            if _SEARCH.fullmatch(line):
                self._replacement(line, start)
            elif name := label(line, self._code):
                start = replace(start, file=name, is_labelled=True)
            elif not self._is_context(line):
                stray = line.strip()[:80]
                raise Unusable(f"the line `{stray}` is in a block of edits, but outside SEARCH and REPLACE.")

    def _is_context(self, line: str) -> bool:
        is_remark = not line.strip(" \t.") or line.lstrip().startswith((*_COMMENT, "*** ", "@@", "+++ "))
        return is_remark or any(holds_lines(text, line) for text in self._code.values())

    def _replacement(self, opening: str, start: Replacement) -> None:
        if name := label(opening.split()[-1], self._code):
            start = replace(start, file=name, is_labelled=True)
        lines: list[str] = []
        while self._lines and not (_REPLACE.fullmatch(self._lines[0]) or _SEARCH.fullmatch(self._lines[0])):
            lines += self._take(1)
        if not any(map(_REPLACE.fullmatch, self._take(1))):
            raise Unusable(f"a SEARCH line has no REPLACE line. {FORM}")
        if lines[-1:] == ["======="] and lines.count("=======") == 2 and not self._is_quoted(lines[:-1]):
            del lines[-1]  # a second divider, with nothing after it
        divider = self._divider(lines)
        search, text = (
            "".join(f"{x}\n" for x in self._bare(part)) for part in (lines[:divider], lines[divider + 1 :])
        )
        self.edits.append(replace(start, search=search, text=text))

    def _divider(self, lines: Sequence[str]) -> int:
        """Where the new lines begin. The code itself may hold a line of =======, as under a heading."""
        found = [number for number, line in enumerate(lines) if _DIVIDER.fullmatch(line)]
        if len(found) > 1:
            found = [number for number in found if self._is_quoted(lines[:number])][-1:] or found
        if not found or not all(_is_underline(lines, n) for n in range(found[0] + 1, len(lines))):
            raise Unusable(f"an edit needs exactly one line of ======= between old and new. {FORM}")
        return found[0]

    def _is_quoted(self, lines: Sequence[str]) -> bool:
        return any(occurs("\n".join(lines), text) for text in self._code.values())

    def _bare(self, lines: list[str]) -> list[str]:
        """One side of an edit, without a fence of its own."""
        is_fenced = len(lines) > 1 and _FENCE.fullmatch(lines[0]) and _FENCE.fullmatch(lines[-1])
        return lines[1:-1] if is_fenced and not any("```" in text for text in self._code.values()) else lines

    def _take(self, count: int) -> list[str]:
        return [self._lines.popleft() for _ in range(min(count, len(self._lines)))]


def _is_underline(lines: Sequence[str], number: int) -> bool:
    """False for a second divider in the new lines, as opposed to a line under a heading or in a string."""
    if lines[number] != "=======":
        return True
    above = lines[number - 1].strip()
    return bool(re.fullmatch(r"[A-Z][\w ]*", above)) or "\n".join(lines[number:]).count('"""') % 2 == 1


def _block_length(lines: Sequence[str], fence: re.Match[str]) -> int:
    """The number of lines before the closing fence. Fences in edits, strings or Markdown do not close it."""
    ends, balanced, depth, in_edit = [], [], 0, False
    for number, line in enumerate(lines):
        closing = _REPLACE.fullmatch(line)
        in_edit = bool(_SEARCH.fullmatch(line)) or (in_edit and not closing)
        inner = _FENCE.fullmatch(line)
        if in_edit or not inner or not inner["marks"].startswith(fence["marks"]):
            continue
        if inner["info"].strip():
            depth += 1
        elif len(inner["indent"]) < len(fence["indent"]) + 4:
            ends.append(number)
            balanced += [number] if depth == 0 else []
            depth -= 1
        else:
            depth = max(depth - 1, 0)
    if not ends:
        return len(lines)

    def text(end: int) -> str:
        return "\n".join(line.removeprefix(fence["indent"]) for line in lines[:end])

    if "triple-quoted" in (syntax_fault(".py", text(ends[0])) or ""):
        balanced = [end for end in ends if not syntax_fault(".py", text(end))] or balanced
    return (balanced or ends)[0]
