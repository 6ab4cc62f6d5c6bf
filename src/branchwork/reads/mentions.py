"""What the text of a source or config file tells: the paths, programs and variables that it names."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

from branchwork.reads.watch import open_unnoticed

_LARGEST = 2**18
_COMMENT = re.compile(r"(?m)(^|\s)(#|//).*")
_PATH = re.compile(r"""(?<![^\s"'=(<,\[])(?:~|\.\.|\$HOME)?(?:/[\w.@+-]+)+(?![^\s"');,\]])""")
_OUTPUT = re.compile(r"""(>>?|\btee( -a)?) *["']?[^\s"';]+""")
"""Where a shell sends what a program prints."""
_PYTHONPATH = re.compile(r"""\bPYTHONPATH=["']?([^\s"';]+)""")
_PROGRAM = re.compile(
    r"(?m)(?:^|[;|&(`]|\b(?:exec|time|then|else|do|if|env|nohup|srun) )"
    r"[ \t]*(?:\w+=\S* +)*([\w.+-]+)(?![^\s;)`])"
)
_VARIABLE = re.compile(
    r"""(?:\$[{(]?|\benv[:.]|(?:getenv|Getenv|ENV)[(\[]["'])([A-Z][A-Z0-9_]*)\b"""
    r"|\b([A-Z][A-Z0-9_]*)=(?=(\S*))"
)
"""A variable that is read, or one that is set, with its value."""


@dataclass(frozen=True)
class Mentions:
    paths: tuple[str, ...] = ()
    """With `FOLDER/**/*.py` for each folder of a PYTHONPATH that it sets in place of ours."""
    programs: tuple[str, ...] = ()
    """The words with which a shell's commands would begin."""
    variables: tuple[str, ...] = ()


def mentioned_in(file: str) -> Mentions:
    try:
        status = os.stat(file)
        return _mentions(file, status.st_ctime_ns) if status.st_size <= _LARGEST else Mentions()
    except OSError:
        return Mentions()


def variables_in(text: str) -> tuple[str, ...]:
    """Those that it reads before it sets them."""
    is_read: dict[str, bool] = {}
    for read, assigned, value in _VARIABLE.findall(text):
        is_read.setdefault(read or assigned, bool(read or re.search(rf"\$\{{?{assigned}\b", value)))
    return tuple(name for name in is_read if is_read[name])


def is_campaign_file(file: str) -> bool:
    """Branchwork itself reads that, and a new budget in it is no change to a workload."""
    if file.endswith((".yaml", ".yml")):
        with suppress(OSError):
            return re.search(r"(?m)^workload:", _text(file)) is not None
    return False


def _text(file: str) -> str:
    with open_unnoticed(file, lambda name: open(name, errors="replace")) as stream:
        return stream.read(_LARGEST)


@lru_cache(maxsize=4096)
def _mentions(file: str, _changed: int) -> Mentions:
    whole = _text(file)
    text = _OUTPUT.sub("", _COMMENT.sub("", whole))
    replaced = [value for value in _PYTHONPATH.findall(text) if "PYTHONPATH" not in value]
    folders = [folder for value in replaced for folder in value.split(":") if _PATH.fullmatch(folder)]
    paths = [*_PATH.findall(text), *(f"{folder}/**/*.py" for folder in folders)]
    is_shell = file.lower().endswith((".sh", ".bash", ".zsh", "makefile", "justfile")) or re.match(
        r"#!.*sh\b", whole
    )
    return Mentions(
        tuple(dict.fromkeys(path.replace("$HOME", "~") for path in paths)),
        tuple(dict.fromkeys(_PROGRAM.findall(text))) if is_shell else (),
        () if file.endswith(".py") else variables_in(text),
    )
