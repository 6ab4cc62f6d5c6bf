"""What the text of a source or config file tells: the paths outside its folder that it spells out."""

import os
import re
from contextlib import suppress
from functools import lru_cache

from branchwork.reads.watch import open_unnoticed

_LARGEST = 2**18
_COMMENT = re.compile(r"(?m)(^|\s)(#|//).*")
_PATH = re.compile(r"""(?<![^\s"'=(<,\[])(?:~|\.\.|\$HOME)?(?:/[\w.@+-]+)+(?![^\s"');,\]])""")
_OUTPUT = re.compile(r"""(>>?|\btee( -a)?) *["']?[^\s"';]+""")
"""Where a shell sends what a program prints."""
_PYTHONPATH = re.compile(r"""\bPYTHONPATH=["']?([^\s"';]+)""")


def mentioned_in(file: str) -> tuple[str, ...]:
    """Its paths, and `FOLDER/**/*.py` for each folder of a PYTHONPATH that it sets in place of ours."""
    try:
        status = os.stat(file)
        return _mentions(file, status.st_ctime_ns) if status.st_size <= _LARGEST else ()
    except OSError:
        return ()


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
def _mentions(file: str, _changed: int) -> tuple[str, ...]:
    text = _OUTPUT.sub("", _COMMENT.sub("", _text(file)))
    replaced = [value for value in _PYTHONPATH.findall(text) if "PYTHONPATH" not in value]
    folders = [folder for value in replaced for folder in value.split(":") if _PATH.fullmatch(folder)]
    paths = [*_PATH.findall(text), *(f"{folder}/**/*.py" for folder in folders)]
    return tuple(dict.fromkeys(path.replace("$HOME", "~") for path in paths))
