"""The paths outside its own folder that a source or config file spells out."""

import os
import re
from functools import lru_cache

from branchwork.reads.watch import open_unnoticed

_LARGEST = 2**18
_COMMENT = re.compile(r"(?m)(^|\s)(#|//).*")
_PATH = re.compile(r"""(?<![^\s"'=(<,\[])(?:~|\.\.|\$HOME)?(?:/[\w.@+-]+)+(?![^\s"');,\]])""")
_PYTHONPATH = re.compile(r"""\bPYTHONPATH=["']?([^\s"';]+)""")


def mentioned_in(file: str) -> tuple[str, ...]:
    """Its paths, and `FOLDER/**/*.py` for each folder of a PYTHONPATH that it sets in place of ours."""
    try:
        status = os.stat(file)
        return _mentions(file, status.st_ctime_ns) if status.st_size <= _LARGEST else ()
    except OSError:
        return ()


@lru_cache(maxsize=4096)
def _mentions(file: str, _changed: int) -> tuple[str, ...]:
    with open_unnoticed(file, lambda name: open(name, errors="replace")) as stream:
        text = _COMMENT.sub("", stream.read())
    replaced = [value for value in _PYTHONPATH.findall(text) if "PYTHONPATH" not in value]
    folders = [folder for value in replaced for folder in value.split(":") if _PATH.fullmatch(folder)]
    paths = [*_PATH.findall(text), *(f"{folder}/**/*.py" for folder in folders)]
    return tuple(dict.fromkeys(path.replace("$HOME", "~") for path in paths))
