"""How a reply names the file that a piece of code belongs to."""

import re
from collections.abc import Collection
from pathlib import PurePosixPath

from branchwork.runtime.processes import SOURCE_SUFFIXES

_TEXT_SUFFIXES = (".md", ".txt", ".json", ".yaml", ".yml", ".toml", ".cfg", ".ini", ".sql", ".hpp", ".tex")
_PATH = re.compile(r"[\w./\\-]*\w\.[A-Za-z]\w{0,7}")
_REMARK = (
    r"(?:the|new|updated?|modified|revised|final|full|complete|whole|edit|version"
    r"|file ?(?:name|path)?|path|name)"
)
_BEFORE = re.compile(rf"""(?:[^\w./\\]|//|/\*|\d+[.)]|{_REMARK}(?![\w./\\-]))*""", re.IGNORECASE)
_AFTER = re.compile(r"""[\s*`"']*(?:\([^)]*\)|\[[^]]*\])?[\s*`"':>/=#\]-]*$""")
_SUFFIXES = {
    **dict.fromkeys(("python", "python3", "py"), (".py", ".pyx")),
    **dict.fromkeys(("bash", "sh", "shell", "zsh"), (".sh", ".bash")),
    **dict.fromkeys(("text", "txt", "plaintext", "plain"), (".txt", ".md")),
    **dict.fromkeys(("c", "cpp", "c++", "cuda"), (".c", ".h", ".cc", ".cpp", ".hpp", ".cu")),
    **dict.fromkeys(("javascript", "js", "typescript", "ts"), (".js", ".mjs", ".ts")),
    **dict.fromkeys(("yaml", "yml"), (".yaml", ".yml")),
    **dict.fromkeys(("markdown", "md"), (".md", ".txt")),
    **dict.fromkeys(("latex", "tex"), (".tex",)),
    **dict.fromkeys(("console", "output", "log", "math", "traceback", "pytb", "pycon", "pseudocode"), ()),
    **{name: (f".{name}",) for name in ("json", "csv", "toml", "ini", "sql", "mermaid")},
}


def suits(language: str, file: str) -> bool:
    """Whether a fence with that language can hold the file. An unknown language suits all but Python."""
    suffix = PurePosixPath(file).suffix.lower()
    return suffix in _SUFFIXES[language] if language in _SUFFIXES else not (language and suffix == ".py")


def label(line: str, files: Collection[str]) -> str | None:
    """The file's name, if the line holds nothing else but markup and words such as "updated"."""
    if len(line) > 300 or not (start := _BEFORE.match(line)):
        return None
    name = _AFTER.sub("", line[start.end() :], count=1).replace("\\_", "_")
    for bare in (line.strip(" \t#*`:"), name):
        if bare in files:
            return bare
    return name if _is_path(name, files) else None


def mentioned(line: str, files: Collection[str]) -> str | None:
    """The one editable file that a sentence names, or the one that it says is new."""
    paths = {path.removeprefix("./") for path in _PATH.findall(line) if _is_path(path, files)}
    named = {file for file in files for path in paths if f"/{file}".endswith(f"/{path}")}
    named = named & paths or named
    if re.search(r"\b(?:create|new (?:file|module))\b", line, re.IGNORECASE):
        named = {
            path for path in paths if not any(f"/{file}".endswith(f"/{path}") for file in named)
        } or named
    return named.pop() if len(named) == 1 else None


def _is_path(word: str, files: Collection[str]) -> bool:
    """`model.fit` is none."""
    suffixes = {*SOURCE_SUFFIXES, *_TEXT_SUFFIXES, *(PurePosixPath(file).suffix for file in files)}
    return bool(_PATH.fullmatch(word)) and PurePosixPath(word).suffix.lower() in suffixes
