"""The files that the model may read, and its requests for them."""

import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from posixpath import normpath

from branchwork.runtime.processes import SOURCE_SUFFIXES
from branchwork.workloads.research.code import Code, plain
from branchwork.workloads.research.project import Project

HOW_TO_ASK = (
    "To see more before you edit, reply with only lines like these, and you will be asked again:\n"
    "READ: path/of/a/file\nREAD: path/of/a/file:100-250\nREAD: path/of/a/folder/\n"
    "FIND: text to search for in all files"
)
_REQUEST = re.compile(
    r"^(?:[ >*`-]|\d+\.)*(?:(READ|FIND)\b[*`]*:?|(Read|Find|read|find)\**:)\** +(\S.*)", re.M
)
_RANGE = re.compile(r"(.+?)[`\s,:(#]+(?:lines? |L)?(\d+) ?(?:[-:\u2013]|to) ?L?(\d+)\)?")
_PATH = re.compile(r"[\w./-]+\.\w+")


@dataclass(frozen=True)
class Lines:
    """A request for a file, or for a part of one."""

    file: str
    first: int = 1
    last: int = sys.maxsize


@dataclass(frozen=True)
class Folder:
    """A request for the outline of a folder."""

    prefix: str


@dataclass(frozen=True)
class Search:
    """A request for the lines that hold a text."""

    text: str


Request = Lines | Folder | Search


class Sources(Mapping[str, str]):
    """The editable files, the read-only ones, and the project's other source files, read when needed.

    A file that is not UTF-8 text counts as empty.
    """

    def __init__(self, code: Code, read_only: Code, project: Project) -> None:
        self.code, self.read_only, self._folder = code, read_only, project.folder
        self._texts = {**read_only, **code}
        offered = project.files if project.options.show is None else []
        others = [name for name in offered if name.endswith(SOURCE_SUFFIXES)]
        self._names = dict.fromkeys([*code, *read_only, *others])

    def __getitem__(self, name: str) -> str:
        if name in self._names and name not in self._texts:
            self._texts[name] = ""
            with suppress(UnicodeError):
                self._texts[name] = (self._folder / name).read_bytes().decode()
        return self._texts[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def entry(self, name: str) -> str:
        """The file's line in an outline."""
        lines = self[name].rstrip().count("\n") + 1
        return f"{name} ({lines} lines, {'editable' if name in self.code else 'read-only'})"

    def matches(self, text: str) -> Iterator[str]:
        """The lines that hold `text`, each after its file and number."""
        for name in self:
            if text in self[name]:
                lines = enumerate(plain(self[name]).split("\n"), 1)
                yield from (
                    f"{name}:{number}: {line.strip()[:160]}" for number, line in lines if text in line
                )

    def named_in(self, text: str) -> list[str]:
        """The files whose paths occur in `text`, also below another folder, as in a traceback."""
        return list(dict.fromkeys(filter(None, map(self._file, dict.fromkeys(_PATH.findall(text))))))

    def requests(self, reply: str) -> tuple[list[Request], list[str]]:
        """What a reply asks for, and the paths that it asks for and may not read."""
        found: list[Request] = []
        unknown = []
        for verb, other_verb, rest in _REQUEST.findall(reply):
            if (verb or other_verb).upper() == "FIND":
                found += [Search(rest.strip().strip("`\"'"))] if verb else []
            elif request := self._request(rest):
                found.append(request)
            elif several := [each for word in rest.split() if (each := self._request(word))]:
                found += several
            elif verb:
                unknown.append(rest[:200])
        return found, unknown

    def _request(self, words: str) -> Request | None:
        words = words.strip(" *`\"',;")
        if (part := _RANGE.fullmatch(words)) and (file := self._file(part[1])):
            first, last = sorted(max(int(number), 1) for number in part.group(2, 3))
            return Lines(file, first, last)
        if file := self._file(words):
            return Lines(file)
        prefix = f"{normpath(words)}/".removeprefix("./")
        return Folder(prefix) if words and any(name.startswith(prefix) for name in self) else None

    def _file(self, path: str) -> str | None:
        parts = normpath(path.replace("\\", "/")).split("/")
        tails = ["/".join(parts[start:]) for start in range(len(parts) if path.startswith("/") else 1)]
        if name := next((tail for tail in tails if tail in self._names), None):
            return name
        same = [name for name in self._names if name.endswith(f"/{tails[0]}")]
        return same[0] if len(same) == 1 else None
