"""Applying a reply's edits to code: all of them, or none and the reason."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from posixpath import normpath

from branchwork.llm import Unusable
from branchwork.workloads.research.code import Code, digest, plain, styled_like
from branchwork.workloads.research.editing import intent
from branchwork.workloads.research.editing.file_editor import FileEditor, Partial
from branchwork.workloads.research.editing.forms import FORM, Block, CodeEdit, Replacement
from branchwork.workloads.research.editing.markers import within_markers
from branchwork.workloads.research.editing.replacing import occurs
from branchwork.workloads.research.editing.wholeness import (
    check_syntax,
    says_part,
    says_whole,
    why_incomplete,
)

_MOST_NAMES = 20
_NO_NAME = "a block of code names no file. Put the file's name on the line before it."


def apply_edits(
    code: Code,
    edits: Sequence[CodeEdit],
    may_create: Callable[[str], bool],
    *,
    others: Code | None = None,
    doubted: Collection[str] = (),
    is_seen: Callable[[str], bool] = lambda _: True,
) -> Code:
    """`code` with the changes that the reply means. Code that it only quotes is left out.

    Args:
        code: The editable files.
        edits: From `split_reply`.
        may_create: Whether a new file may have that name.
        others: The files that cannot be edited, and may use those that can.
        doubted: The files for which Doubtful was raised before. Given again under their name, they are whole.
        is_seen: Whether the model was shown the whole of a file.

    Raises:
        Unusable: With a message for the model.
    """
    old = {name: plain(text) for name, text in code.items()}
    known = {**(others or {}), **old}
    edits = [each for each in edits if not (isinstance(each, Block) and intent.is_output(each, old))]
    if not edits:
        raise Unusable(f"it holds no edit. Give a whole file in a fenced block, or edits. {FORM}")
    meant = intent.without_quotations(edits, old, known)
    by_file = _Targets(old, known, may_create).by_file(meant)
    users = [text for name, text in known.items() if name not in by_file]
    editors = [
        FileEditor(name, old.get(name, ""), users, name not in old or is_seen(name), name in doubted)
        for name in by_file
    ]
    texts = {editor.name: editor.edited(by_file[editor.name]) for editor in editors}
    for block in (each for each in meant if isinstance(each, Block)):
        intent.refuse_if_left_out(block, texts)
    edited = dict(code)
    for editor in editors:
        name, text = editor.name, within_markers(editor.name, editor.old, texts[editor.name])
        check_syntax(name, editor.old, text)
        changed = [texts[other] for other in texts if other != name]
        if editor.is_rewritten and changed and (reason := why_incomplete(name, editor.old, text, changed)):
            raise Partial(name, reason)
        edited[name] = styled_like(code.get(name, ""), text)
    if digest({name: edited[name] for name in texts}) == digest(
        {name: old[name] for name in texts if name in old}
    ):
        raise Unusable("it changes nothing that the code does.")
    return edited


class _Targets:
    """Finds the file that each edit is meant for."""

    def __init__(self, code: Code, known: Collection[str], may_create: Callable[[str], bool]) -> None:
        self._code, self._known, self._may_create = code, known, may_create

    def by_file(self, edits: Sequence[CodeEdit]) -> dict[str, list[CodeEdit]]:
        """Beside edits that name their file or place, a block that does neither may only explain them."""
        by_file: defaultdict[str, list[CodeEdit]] = defaultdict(list)
        is_explicit = any(isinstance(each, Replacement) or each.is_labelled for each in edits)
        name = None
        for edit in edits:
            if isinstance(edit, Replacement):
                name = self._place(edit, name, by_file)
            elif is_explicit and self._explains(edit):
                continue
            elif edit.file:
                name = self._named(edit.file)
            elif len(likely := intent.likely_files(edit, self._code)) == 1:
                name = likely[0]
            elif len(edits) > 1 and intent.is_aside(edit):
                continue
            else:
                raise Unusable(_NO_NAME)
            by_file[name].append(edit)
        if not by_file:
            raise Unusable(_NO_NAME)
        return by_file

    def _explains(self, block: Block) -> bool:
        if len(self._code) == 1 and not block.file:
            return False  # left to the editor of that file
        is_asked_for = block.file and (says_part(block) or block.file not in self._known)
        return not (block.is_labelled or says_whole(block) or (is_asked_for and not intent.is_aside(block)))

    def _place(self, edit: Replacement, previous: str | None, earlier: dict[str, list[CodeEdit]]) -> str:
        """The file of an edit. Without a label it is the one that holds the quoted lines."""
        if edit.file and (edit.is_labelled or not edit.search.strip()):
            return self._named(edit.file)
        found = {name for name, text in self._code.items() if occurs(edit.search, text)}
        found |= {
            name for name, own in earlier.items() if any(occurs(edit.search, each.text) for each in own)
        }
        if name := next((each for each in (edit.file, previous) if each in found), None):
            return name
        if len(found := found or set(self._code)) == 1:
            return found.pop()
        if edit.file:
            return self._named(edit.file)
        raise Unusable(
            "a SEARCH text is not in exactly one of the files. Copy it exactly, and put the file's name on "
            "the line before the edit."
        )

    def _named(self, file: str) -> str:
        code, name = self._code, normpath(file.replace("\\", "/"))
        if name in code:
            return name
        if len(same := [other for other in code if other.casefold() == name.casefold()]) == 1:
            return same[0]  # a heading starts with a capital
        clashes = any(name.startswith(f"{other}/") or other.startswith(f"{name}/") for other in code)
        if self._may_create(name) and not clashes:
            return name
        same = [other for other in code if other.casefold().endswith(f"/{name.casefold()}")]
        same += [other for other in code if name.startswith("/") and name.endswith(f"/{other}")]
        if len(same) == 1 and name not in self._known:
            return same[0]
        names = ", ".join(list(code)[:_MOST_NAMES]) + (" and more" if len(code) > _MOST_NAMES else "")
        raise Unusable(f"{name} may not be edited. The editable files are {names}.")
