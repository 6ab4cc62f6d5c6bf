"""Applying a reply's edits to code: all of them, or none and the reason."""

import textwrap
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from posixpath import normpath

from branchwork.llm import Unusable
from branchwork.workloads.research.code import Code, digest, plain, styled_like, syntax_fault
from branchwork.workloads.research.editing import intent
from branchwork.workloads.research.editing.elisions import elision
from branchwork.workloads.research.editing.forms import FORM, Block, CodeEdit, Replacement
from branchwork.workloads.research.editing.markers import END, START, marker_fault, within_markers
from branchwork.workloads.research.editing.replacing import occurs, replaced
from branchwork.workloads.research.editing.wholeness import Reading, read_block, says_whole, why_incomplete

__all__ = ["END", "START", "Doubtful", "Unseen", "apply_edits", "marker_fault"]

_MOST_NAMES = 20


class Doubtful(Unusable):
    """A block may be the whole of `file`, or only a part."""

    def __init__(self, file: str, reason: str) -> None:
        super().__init__(
            f"the block for {file} may be only a part of it: {reason}. If it is the whole new file, give it "
            f"again, with the line `{file}` just before it. If not, give edits. {FORM}"
        )
        self.file = file


class Unseen(Unusable):
    """A block would replace `file`, which the model has not been shown whole."""

    def __init__(self, file: str) -> None:
        super().__init__(f"it would replace {file}, which you have not seen whole. Edit its lines. {FORM}")
        self.file = file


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
    editor = _Editor(
        {name: plain(text) for name, text in code.items()}, may_create, others or {}, doubted, is_seen
    )
    edited = dict(code)
    for name, text in editor.apply(edits).items():
        old = code.get(name, "")
        text = within_markers(name, plain(old), text)
        if (fault := syntax_fault(name, text)) and not syntax_fault(name, old):
            raise Unusable(f"the new {name} is not valid Python: {fault}.")
        edited[name] = styled_like(old, text)
    if digest(edited) == digest(code):
        raise Unusable("it changes nothing that the code does.")
    return edited


class _Editor:
    def __init__(
        self,
        code: Code,
        may_create: Callable[[str], bool],
        others: Code,
        doubted: Collection[str],
        is_seen: Callable[[str], bool],
    ) -> None:
        self._code, self._may_create, self._doubted, self._is_seen = code, may_create, doubted, is_seen
        self._all = {**others, **code}
        self._rewritten: list[str] = []

    def apply(self, edits: Sequence[CodeEdit]) -> Code:
        """The new text of each file that changes."""
        edits = [
            each for each in edits if not (isinstance(each, Block) and intent.is_output(each, self._code))
        ]
        if not edits:
            raise Unusable(f"it holds no edit. Give a whole file in a fenced block, or edits. {FORM}")
        by_file = self._by_file(self._meant(edits))
        users = [text for name, text in self._all.items() if name not in by_file]
        texts = {name: self._edited(name, own, users) for name, own in by_file.items()}
        for name in self._rewritten if len(texts) > 1 else ():
            changed = [text for other, text in texts.items() if other != name]
            if reason := why_incomplete(name, self._code.get(name, ""), texts[name], changed):
                raise _partial(name, reason)
        for edit in edits:
            if isinstance(edit, Block) and not intent.is_quotation(edit, self._all):
                intent.refuse_if_asked_for(edit, texts)
        return texts

    def _meant(self, edits: Sequence[CodeEdit]) -> list[CodeEdit]:
        """Without quotations and edits that are given twice."""
        if all(isinstance(each, Block) for each in edits):
            edits = intent.paired(edits, self._code)
        kept = intent.without_superseded([each for each in edits if isinstance(each, Replacement)])
        meant = [
            each
            for each in edits
            if (
                not intent.is_quotation(each, self._all)
                if isinstance(each, Block)
                else any(each is x for x in kept)
            )
        ]
        return meant or [edits[-1]]  # a file that only loses lines looks like a quotation

    def _by_file(self, edits: Sequence[CodeEdit]) -> dict[str, list[CodeEdit]]:
        by_file: defaultdict[str, list[CodeEdit]] = defaultdict(list)
        is_explicit = any(isinstance(each, Replacement) or each.is_labelled for each in edits)
        name = None
        for edit in edits:
            if isinstance(edit, Replacement):
                name = self._place(edit, name, by_file)
            elif edit.file:
                name = self._named(edit.file)
            elif len(likely := intent.likely_files(edit, self._code)) == 1:
                if is_explicit and likely[0] not in self._named_by(edits) and not says_whole(edit):
                    continue
                name = likely[0]
            elif is_explicit or (len(edits) > 1 and intent.is_aside(edit)):
                continue
            else:
                raise Unusable("a block of code names no file. Put the file's name on the line before it.")
            by_file[name].append(edit)
        if not by_file:
            raise Unusable("a block of code names no file. Put the file's name on the line before it.")
        return by_file

    def _named_by(self, edits: Sequence[CodeEdit]) -> set[str]:
        """The files that the edits name or that they can be applied to."""
        return {self._named(each.file) for each in edits if each.file} | (
            set(self._code) if len(self._code) == 1 else set()
        )

    def _place(self, edit: Replacement, previous: str | None, earlier: dict[str, list[CodeEdit]]) -> str:
        """The file of an edit. Without a label it is the one that holds the quoted lines."""
        if edit.file and (edit.is_labelled or not edit.search.strip()):
            return self._named(edit.file)
        found = [
            name
            for name in {**self._code, **earlier}
            if any(
                occurs(edit.search, x)
                for x in [self._code.get(name, ""), *(e.text for e in earlier.get(name, ()))]
            )
        ]
        if name := next((each for each in (edit.file, previous) if each in found), None):
            return name
        if len(found := found or list(self._code)) == 1:
            return found[0]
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
        if len(same) == 1 and name not in self._all:
            return same[0]
        names = ", ".join(list(code)[:_MOST_NAMES]) + (" and more" if len(code) > _MOST_NAMES else "")
        raise Unusable(f"{name} may not be edited. The editable files are {names}.")

    def _edited(self, name: str, edits: Sequence[CodeEdit], users: Sequence[str]) -> str:
        old = self._code.get(name, "")
        replacements = [each for each in edits if isinstance(each, Replacement)]
        replacements = [each for each in replacements if not each.is_hunk] or replacements
        readings = {}
        for block in (each for each in edits if isinstance(each, Block)):
            try:
                readings[block] = self._reading(name, old, block, users)
            except Unusable as fault:
                readings[block] = Reading("refused", "", str(fault))
        wholes = [block for block, reading in readings.items() if reading.kind == "whole"]
        if not replacements:
            return self._from_blocks(name, readings, wholes, users)
        if all(occurs(each.search, old) for each in replacements):
            wholes = [each for each in wholes if each.is_labelled or says_whole(each)]
        if wholes:
            whole = intent.last_version(name, wholes)
            later = [each for each in replacements if edits.index(each) > edits.index(whole)]
            if later or says_whole(whole) or intent.is_correction(whole) or replacements[0].is_hunk:
                with suppress(Unusable):  # then the block only showed what the edits will make
                    text = _with_replacements(name, readings[whole].text, later)
                    if not any(
                        occurs(each.text, readings[whole].text) and occurs(each.search, each.text)
                        for each in later
                    ):
                        return self._rewrite(name, text)
        return _with_replacements(name, old, replacements)

    def _from_blocks(
        self, name: str, readings: dict[Block, Reading], wholes: list[Block], users: Sequence[str]
    ) -> str:
        blocks, text = list(readings), self._code.get(name, "")
        main = max(blocks, key=lambda each: (not intent.is_aside(each), says_whole(each), len(each.text)))
        if wholes and (
            main in wholes or any(each.is_labelled or intent.is_correction(each) for each in wholes)
        ):
            whole = intent.last_version(name, wholes)
            text = self._rewrite(name, readings[whole].text)
            blocks = [each for each in blocks[blocks.index(whole) + 1 :] if intent.is_correction(each)]
        else:
            blocks = [
                each
                for each in blocks
                if each is main or not (intent.is_aside(each) or _is_prose(name, each))
            ]
            if len(blocks) > 1 and intent.overlap(name, blocks):
                blocks = [intent.last_version(name, blocks)]
        for block in blocks:
            reading = (
                readings[block] if len(blocks) == 1 and not wholes else read_block(name, text, block, users)
            )
            if reading.kind == "refused":
                raise Unusable(reading.reason)
            if reading.kind == "doubtful":
                raise Doubtful(name, reading.reason) if self._is_seen(name) else Unseen(name)
            if reading.kind != "spliced":
                raise _partial(name, reading.reason or "the reply has other blocks for the same file")
            text = reading.text
        return text

    def _reading(self, name: str, old: str, block: Block, users: Sequence[str]) -> Reading:
        reading = read_block(name, old, block, users)
        if reading.kind == "doubtful" and name in self._doubted and block.is_labelled:
            return Reading("whole", reading.text)
        if (
            reading.kind == "whole"
            and (fault := syntax_fault(name, reading.text))
            and not syntax_fault(name, old)
        ):
            raise Unusable(f"the new {name} is not valid Python: {fault}.")
        return reading

    def _rewrite(self, name: str, text: str) -> str:
        if self._code.get(name, "").strip() and not self._is_seen(name):
            raise Unseen(name)
        self._rewritten.append(name)
        return text


def _with_replacements(name: str, text: str, edits: Sequence[Replacement]) -> str:
    for edit in edits:
        if line := elision(edit.search, edit.text):
            raise Unusable(
                f"the line `{line[:80]}` stands for code that is left out. Write all the new lines."
            )
        text = replaced(name, text, edit)
    return text


def _is_prose(name: str, block: Block) -> bool:
    """A formula or a table in a fence with no language."""
    return not (block.language or block.is_labelled) and bool(syntax_fault(name, textwrap.dedent(block.text)))


def _partial(name: str, reason: str) -> Unusable:
    return Unusable(
        f"the block for {name} is only a part of it: {reason}. Give the whole file, or edits. {FORM}"
    )
