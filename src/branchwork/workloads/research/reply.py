"""Splitting a model's reply into its hypothesis and its edits. No block of code is passed over."""

import re
from collections import deque
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import PurePosixPath

from branchwork.llm import Unusable

_FENCE = re.compile(r"(?P<indent>\s*)(?P<marks>`{3,}|~{3,})(?P<info>[^`]*)")
_SEARCH = re.compile(r"\s*(?:<{3,}|-{3,}) ?SEARCH>?\s*", re.IGNORECASE)
_DIVIDER = re.compile(r"\s*={5,9}\s*")
_REPLACE = re.compile(r"\s*(?:>{3,}|\+{3,}) ?REPLACE\s*", re.IGNORECASE)
_PATH = r"[\w./\\-]*\w\.[A-Za-z]\w{0,7}"
_LABEL = re.compile(rf"[\s#*`_>/<!-]*?(?:file(?: ?name)?|path)?[\s:*`]*({_PATH})[\s*`:>/-]*", re.IGNORECASE)
"""A line that holds a file's name and nothing else, as a heading or as a comment."""
_LEAD_IN = re.compile(
    r"(?:^|(?<=[.!?] ))(?:Here|Below)(?:['\u2019]s| is| are) (?:(?![.!?] )[^\n])*: *$", re.M
)
"""A sentence that only announces a block, such as "Here is the new code:"."""
_HEADING = re.compile(r"\A[\s#*]*hypothesis\**(?::\**|\n)", re.IGNORECASE)
_HUNK = re.compile(r"@@ .*@@.*|--- (a/|/dev/null).*")
_NOT_CODE = ("text", "txt", "plaintext", "console", "output", "bash", "sh", "shell", "math", "latex")
_SCRIPT_SUFFIXES = {"bash": ".sh", "shell": ".sh", "text": ".txt", "plaintext": ".txt", "latex": ".tex"}
_FORM = "An edit is <<<<<<< SEARCH, old lines, =======, new lines, >>>>>>> REPLACE, each on lines of its own."


@dataclass(frozen=True)
class CodeEdit:
    file: str | None
    """None if the reply does not name it."""
    search: str | None
    """None if `text` is the whole file."""
    text: str


def split_reply(reply: str, files: Collection[str]) -> tuple[str, list[CodeEdit]]:
    """The prose and the edits. `files` are the editable ones that exist. Raises Unusable."""
    reader = _Reader(reply, files)
    reader.read()
    if not reader.edits:
        raise Unusable("it holds no edit. Put the new code in a fenced block.")
    prose = _HEADING.sub("", "\n".join(reader.prose))
    prose = _LEAD_IN.sub("", prose).strip() or prose.strip()
    return re.sub(r"\n{3,}", "\n\n", prose), reader.edits


class _Reader:
    def __init__(self, reply: str, files: Collection[str]) -> None:
        self._lines, self._files = deque(reply.replace("\r\n", "\n").split("\n")), files
        self.prose: list[str] = []
        self.edits: list[CodeEdit] = []
        self._before = ""
        """The last line of prose, if no block has come since."""

    def read(self) -> None:
        while self._lines:
            line = self._lines.popleft()
            if _SEARCH.fullmatch(line):
                self._replacement(self._named_before())
            elif fence := _FENCE.fullmatch(line):
                self._fenced(fence)
            elif _REPLACE.fullmatch(line):
                raise Unusable(f"a REPLACE line has no SEARCH line before it. {_FORM}")
            elif line.count("```") % 2:
                raise Unusable("a fence (```) does not stand at the start of a line of its own.")
            else:
                self.prose.append(line)
                self._before = line if line.strip() else self._before

    def _fenced(self, fence: re.Match[str]) -> None:
        words = re.split(r"""[\s:={}"']+""", fence["info"].strip())
        in_info = next((word for word in words if word in self._files or re.fullmatch(_PATH, word)), None)
        if self._label(self._before) or not self._is_quoted(words[0].lower()):
            name = self._named_before()
        else:
            name = None
        name, edits_before, body = in_info or name, len(self.edits), list[str]()
        while not _closes(line := self._next("a fenced block is never closed."), fence):
            if not _SEARCH.fullmatch(line):
                body.append(line.removeprefix(fence["indent"]))
                continue
            name = (self._label(body[-1]) if body else None) or name
            self._refuse_strays(body[:-1] if body and self._label(body[-1]) else body)
            self._replacement(name)
            body = []
        if len(self.edits) > edits_before:
            self._refuse_strays(body)
        elif name is None and self._is_quoted(words[0].lower()):
            self.prose += body
        elif len(body) == 1 and self._label(body[0]) and name is None:  # a file's name in a fence of its own
            self._before = body[0]
        else:
            self._whole_file(name, body)

    def _whole_file(self, name: str | None, body: list[str]) -> None:
        if any(_REPLACE.fullmatch(line) for line in body):
            raise Unusable(f"a REPLACE line has no SEARCH line before it. {_FORM}")
        if any(_HUNK.fullmatch(line) for line in body[:6]):
            raise Unusable(f"a unified diff cannot be applied. {_FORM}")
        if not any(line.strip() for line in body):
            raise Unusable("a fenced block is empty.")
        if body[0].lstrip().startswith(("#", "//", "--", "<!--", "/*")):
            name = name or self._label(body[0])
        elif (label := self._label(body[0])) in self._files:
            name, body = label, body[1:]
        self.edits.append(CodeEdit(name, None, "\n".join(body) + "\n"))

    def _replacement(self, name: str | None) -> None:
        lines = []
        while not _REPLACE.fullmatch(line := self._next(f"a SEARCH line has no REPLACE line. {_FORM}")):
            if _SEARCH.fullmatch(line):
                raise Unusable(f"a SEARCH line has no REPLACE line. {_FORM}")
            lines.append(line)
        dividers = [number for number, line in enumerate(lines) if _DIVIDER.fullmatch(line)]
        if len(dividers) != 1:
            raise Unusable(f"an edit has {len(dividers)} lines of ======= and needs exactly one. {_FORM}")
        old, new = lines[: dividers[0]], lines[dividers[0] + 1 :]
        self.edits.append(CodeEdit(name, "".join(f"{x}\n" for x in old), "".join(f"{x}\n" for x in new)))

    def _next(self, otherwise: str) -> str:
        if not self._lines:
            raise Unusable(otherwise)
        return self._lines.popleft()

    def _named_before(self) -> str | None:
        """The file that the line before a block names: alone, or as the one editable file in a sentence."""
        line, self._before = self._before, ""
        if label := self._label(line):
            if line in self.prose:
                del self.prose[-1 - self.prose[::-1].index(line)]
            return label
        named = [file for file in self._files if re.search(rf"(?<![\w./-]){re.escape(file)}(?![\w/-])", line)]
        return named[0] if len(named) == 1 else None

    def _label(self, line: str) -> str | None:
        if (bare := line.strip(" \t#*`:")) in self._files:
            return bare
        return match[1] if len(line) < 300 and (match := _LABEL.fullmatch(line)) else None

    def _is_quoted(self, language: str) -> bool:
        """Whether a block in that language belongs to the prose, as a command or its output does."""
        suffix = _SCRIPT_SUFFIXES.get(language, f".{language}")
        return language in _NOT_CODE and all(PurePosixPath(file).suffix != suffix for file in self._files)

    def _refuse_strays(self, lines: list[str]) -> None:
        if stray := next((line.strip() for line in lines if line.strip()), None):
            raise Unusable(f"the line `{stray[:80]}` is in a block of edits, but outside SEARCH and REPLACE.")


def _closes(line: str, fence: re.Match[str]) -> bool:
    marks, depth = line.strip(), len(line) - len(line.lstrip())
    return marks.startswith(fence["marks"]) and len(set(marks)) == 1 and depth < len(fence["indent"]) + 4
