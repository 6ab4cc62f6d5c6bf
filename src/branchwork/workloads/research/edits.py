"""Applying a reply's edits to code: all of them, or none and the reason."""

import re
from collections.abc import Callable, Sequence
from posixpath import normpath

from branchwork.llm import Unusable
from branchwork.workloads.research.code import Code, digest, plain, styled_like, syntax_fault
from branchwork.workloads.research.reply import CodeEdit

START, END = "EVOLVE-BLOCK-START", "EVOLVE-BLOCK-END"
_MARKER_LINE = re.compile(rf"(^.*(?:{START}|{END}).*\n?)", re.MULTILINE)


def apply_edits(code: Code, edits: Sequence[CodeEdit], may_create: Callable[[str], bool]) -> Code:
    """Raises Unusable, with a message for the model."""
    texts = {name: plain(text) for name, text in code.items()}
    changed: list[str] = []
    for number, edit in enumerate(edits, 1):
        if edit.search is None and edit.file is None and (len(edits) > 1 or len(texts) != 1):
            raise Unusable(
                f"it has {len(edits)} block(s) of code, and block {number} names no file. Give each file "
                f"once, with its name on the line before the block, and no other code."
            )
        name = _target(edit, texts, may_create)
        if edit.search is None and name in changed:
            raise Unusable(f"it gives {name} more than once. Give only the new version.")
        old = texts.get(name, "")
        texts[name] = edit.text if edit.search is None else _replace(name, old, edit.search, edit.text)
        changed.append(name)
    edited = dict(code)
    for name in changed:
        old = code.get(name, "")
        text = _within_markers(name, plain(old), texts[name])
        if (fault := syntax_fault(name, text)) and not syntax_fault(name, old):
            raise Unusable(f"the new {name} is not valid Python: {fault}.")
        edited[name] = styled_like(old, text)
    if digest(edited) == digest(code):
        raise Unusable("it changes nothing that the code does.")
    return edited


def marker_fault(text: str) -> str | None:
    """Why the file's markers do not form blocks."""
    found = [START if START in line else END for line in _MARKER_LINE.findall(text)]
    return None if found == [START, END] * (len(found) // 2) else f"each {START} needs one {END} after it"


def _target(edit: CodeEdit, texts: Code, may_create: Callable[[str], bool]) -> str:
    if edit.file is None:
        found = [name for name in texts if len(texts) == 1 or _occurs(edit.search or "", texts[name])]
        if len(found) != 1:
            raise Unusable(
                f"a SEARCH text is in {len(found)} of the files. Copy it exactly, and put the file's name on "
                "the line before the edit."
            )
        return found[0]
    name = normpath(edit.file.replace("\\", "/"))
    if name in texts:
        return name
    if len(same := [other for other in texts if other.casefold() == name.casefold()]) == 1:
        return same[0]  # a heading starts with a capital
    clashes = any(name.startswith(f"{other}/") or other.startswith(f"{name}/") for other in texts)
    if may_create(name) and not clashes:
        return name
    if len(same := [other for other in texts if other.casefold().endswith(f"/{name.casefold()}")]) == 1:
        return same[0]
    raise Unusable(f"{name} may not be edited. The editable files are {', '.join(texts)}.")


def _occurs(search: str, text: str) -> bool:
    return bool(search.strip()) and "".join(search.split()) in "".join(text.split())


def _replace(name: str, text: str, search: str, new: str) -> str:
    """Whole lines are matched exactly, or else apart from white space at their ends, or else as a part."""
    if not search.strip():
        if text.strip():
            raise Unusable(f"a SEARCH text is empty. Quote the lines of {name} that are to be replaced.")
        return new
    lines, wanted, new_lines = text.split("\n"), _trimmed(search), _trimmed(new)
    for bare in (str, str.rstrip, str.strip):
        have, want = [bare(line) for line in lines], [bare(line) for line in wanted]
        starts = [at for at in range(len(have)) if have[at : at + len(want)] == want]
        if len(starts) == 1:
            span = slice(starts[0], starts[0] + len(want))
            lines[span] = _reindented(new_lines, wanted, lines[span]) if bare is str.strip else new_lines
            return "\n".join(lines)
        if starts:
            break
    count = len(starts) or text.count(search.strip())
    if count == 1:
        return text.replace(search.strip(), new.strip())
    first = wanted[0].strip()[:80]
    if count:
        raise Unusable(f"the SEARCH text `{first}` is in {name} {count} times. Quote more lines around it.")
    raise Unusable(f"the SEARCH text that starts with `{first}` is not in {name}. Copy its lines exactly.")


def _trimmed(text: str) -> list[str]:
    """Its lines, without blank ones at either end."""
    lines = text.split("\n")
    filled = [number for number, line in enumerate(lines) if line.strip()]
    return lines[filled[0] : filled[-1] + 1] if filled else []


def _reindented(new: list[str], quoted: list[str], actual: list[str]) -> list[str]:
    """Correct the new lines' indentation as the quoted lines' had to be corrected."""
    pairs = {(_indent(one), _indent(other)) for one, other in zip(quoted, actual, strict=True) if one.strip()}
    if len(meant := dict(pairs)) < len(pairs):
        raise Unusable(
            f"the lines after `{quoted[0].strip()[:80]}` are not indented as they are in the file."
        )

    def corrected(line: str) -> str:
        if outer := [known for known in meant if _indent(line).startswith(known)]:
            return meant[max(outer, key=len)] + line.removeprefix(max(outer, key=len))
        least = min(meant, key=len)
        return meant[least][: max(len(meant[least]) - len(least) + len(_indent(line)), 0)] + line.lstrip()

    return [corrected(line) if line.strip() else "" for line in new]


def _indent(line: str) -> str:
    return line[: len(line) - len(line.lstrip())]


def _within_markers(name: str, old: str, new: str) -> str:
    """In a file with markers, `old` with the blocks of `new`. Outside them only blank lines may differ."""
    before, after = _MARKER_LINE.split(old), _MARKER_LINE.split(new)
    if len(before) == 1:
        if len(after) > 1:
            raise Unusable(f"it adds {START} or {END} to {name}.")
        return new
    if len(after) != len(before) or marker_fault(new):
        raise Unusable(f"the lines {START} and {END} of {name} must stay as they are.")
    for outside in range(0, len(before), 4):  # then a marker, a block and a marker
        if digest({"": before[outside]}) != digest({"": after[outside]}):
            raise Unusable(f"it changes {name} outside the lines between {START} and {END}.")
    before[2::4] = after[2::4]
    return "".join(before)
