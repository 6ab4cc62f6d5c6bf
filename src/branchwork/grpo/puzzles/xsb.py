"""Collections of levels as people publish them: boards among titles, authors, comments and solutions."""

import re
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from branchwork.errors import UserError

# A row begins and ends with a wall or a box on a goal. Digits repeat the next symbol, and | starts a new row.
_SOKOBAN_ROW = re.compile(r"[ \t_-]*(?:\d+[ _-])?\d*[#*](?:[#@+$*.\d |_\t-]*[#*|])?[ _-]*")
_OTHER_ROW = re.compile(r"[SFHG]{2,}|\s*(?:\d+|_)(?:[\s,]+(?:\d+|_))+")
_COMMENT_BLOCK = re.compile(r"^comment:\s*$(?:(?!^comment:).)*?^comment[-_ ]?end:?", re.I | re.M | re.S)
_NOTE = re.compile(r"\s*(?:;|::|'|//|\w[\w -]*:(?:\s|$))")


def read_xsb(path: Path | str) -> list[dict[str, str]]:
    """The levels of an XSB file as items, which are named after the file and numbered from 1.

    Titles, authors, comments and other text are left out. The boards of other puzzles can be read too,
    with blank lines, `;` comments or `Key: value` lines between them.

    Args:
        path: A text file in UTF-8.

    Raises:
        UserError: The file cannot be read, or has no levels.
    """
    path = Path(path)
    try:
        # Old collections have Latin-1 in their titles, which are not kept; boards are ASCII.
        text = path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise UserError(f"cannot read {path}: {error}") from None
    if "\0" in text:
        raise UserError(f"{path} is not UTF-8 text: save it as that")
    lines = [line.rstrip() for line in _COMMENT_BLOCK.sub("", text).splitlines()]
    blocks = [list(rows) for kept, rows in groupby(lines, _is_content) if kept]
    levels = [level for block in blocks for level in _sokoban_levels(block)]
    if not levels:
        levels = ["\n".join(filter(_OTHER_ROW.fullmatch, block)) for block in blocks]
        levels = list(filter(None, levels)) or ["\n".join(block) for block in blocks]
    if not levels:
        raise UserError(f"{path} has no levels")
    return [
        {"task_id": f"{path.stem}-{number}", "initial_state": level}
        for number, level in enumerate(levels, start=1)
    ]


def _is_content(line: str) -> bool:
    return bool(line) and not _NOTE.match(line)


def _sokoban_levels(block: list[str]) -> Iterator[str]:
    """A row with a wrong symbol stays in its level, so that the level is refused and not cut in two."""
    block = [re.sub(r"(?<=#)\s*;.*", "", line) for line in block]
    is_row = [bool(_SOKOBAN_ROW.fullmatch(line)) and "#" in line for line in block]
    for place in range(1, len(block) - 1):
        if is_row[place - 1] and any(is_row[place + 1 :]):
            is_row[place] |= (
                block[place].lstrip(" _-").startswith(("#", "*")) and block[place].count("#") != 1
            )
            is_row[place] |= set(block[place]) <= set("#@+$*. _-")
    for kept, pairs in groupby(zip(is_row, block, strict=True), key=lambda pair: pair[0]):
        board = "\n".join(line for _, line in pairs)
        if kept and set(board) & set("@+$."):  # or it is a line of decoration
            board = re.sub(r"(\d{1,3})(\D)", lambda run: run[2] * int(run[1]), board)
            yield board.replace("|", "\n").strip("\n")
