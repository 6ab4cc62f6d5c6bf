"""Making the new text of one file from all that a reply gives for it."""

import textwrap
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from branchwork.llm import Unusable
from branchwork.workloads.research.code import syntax_fault
from branchwork.workloads.research.editing import intent
from branchwork.workloads.research.editing.elisions import elision
from branchwork.workloads.research.editing.forms import FORM, Block, CodeEdit, Replacement
from branchwork.workloads.research.editing.replacing import occurs, replaced
from branchwork.workloads.research.editing.wholeness import Reading, read_block, says_whole


class Partial(Unusable):
    """A block is a part of a file, and its place is not certain."""

    def __init__(self, file: str, reason: str) -> None:
        super().__init__(
            f"the block for {file} is only a part of it: {reason}. Give the whole file, or edits. {FORM}"
        )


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


@dataclass
class FileEditor:
    name: str
    old: str
    users: Sequence[str]
    """The texts of the files that the reply leaves as they are."""
    is_seen: bool
    was_doubted: bool
    is_rewritten: bool = False
    """Set once a block has replaced the file."""

    def edited(self, edits: Sequence[CodeEdit]) -> str:
        """Raises Unusable."""
        blocks = [each for each in edits if isinstance(each, Block)]
        replacements = [each for each in edits if isinstance(each, Replacement)]
        wholes = {}
        for block in blocks:
            with suppress(Unusable):  # raised again below, unless the block only explains
                if (reading := self._read(self.old, block)).kind == "whole":
                    wholes[block] = reading.text
        if not replacements:
            return self._from_blocks(blocks, wholes)
        is_new = not all(occurs(each.search, self.old) for each in replacements)
        if meant := [each for each in wholes if is_new or each.is_labelled or says_whole(each)]:
            whole = intent.last_version(self.name, meant)
            later = [each for each in replacements if edits.index(each) > edits.index(whole)]
            later = [each for each in later if not _is_made(each, wholes[whole])]
            if later or says_whole(whole) or intent.is_correction(whole) or replacements[0].is_diff:
                text = None
                with suppress(Unusable):  # the edits are for the old file, and the block only explains
                    text = self._with_replacements(wholes[whole], later)
                if text is not None:
                    return self._rewritten(text)
        return self._with_replacements(self.old, replacements)

    def _from_blocks(self, blocks: Sequence[Block], wholes: dict[Block, str]) -> str:
        """One whole file with any corrections after it, or else parts that can all be spliced in."""
        main = max(blocks, key=lambda each: (not intent.is_aside(each), says_whole(each), len(each.text)))
        if main in wholes or any(each.is_labelled or intent.is_correction(each) for each in wholes):
            whole = intent.last_version(self.name, list(wholes))
            text = self._rewritten(wholes[whole])
            parts = [each for each in blocks[blocks.index(whole) + 1 :] if intent.is_correction(each)]
        else:
            text, parts = self.old, [each for each in blocks if each is main or not self._explains(each)]
            if intent.overlap(self.name, parts):
                parts = [intent.last_version(self.name, parts)]
        for block in parts:
            reading = self._read(text, block)
            if reading.kind == "doubtful":
                raise Doubtful(self.name, reading.reason) if self.is_seen else Unseen(self.name)
            if reading.kind != "spliced":
                raise Partial(self.name, reading.reason or "the reply has other blocks for the same file")
            text = reading.text
        return text

    def _with_replacements(self, text: str, edits: Sequence[Replacement]) -> str:
        """Beside SEARCH/REPLACE edits, a diff of lines that they have changed only restates them."""
        diffs = [] if all(each.is_diff for each in edits) else [each for each in edits if each.is_diff]
        for edit in [*(each for each in edits if each not in diffs), *diffs]:
            if (
                edit in diffs
                and (_is_made(edit, text) or not occurs(edit.search, text))
                and occurs(edit.search, self.old)
            ):
                continue
            if line := elision(edit.search, edit.text):
                raise Unusable(
                    f"the line `{line[:80]}` stands for code that is left out. Write all new lines."
                )
            text = replaced(self.name, text, edit)
        return text

    def _read(self, old: str, block: Block) -> Reading:
        reading = read_block(self.name, old, block, self.users)
        if reading.kind == "doubtful" and self.was_doubted and block.is_labelled:
            return Reading("whole", reading.text)
        return reading

    def _explains(self, block: Block) -> bool:
        """Whether it is an example, or a formula or table in a fence with no language."""
        is_bare = not (block.language or block.is_labelled)
        return intent.is_aside(block) or (
            is_bare and bool(syntax_fault(self.name, textwrap.dedent(block.text)))
        )

    def _rewritten(self, text: str) -> str:
        if self.old.strip() and not self.is_seen:
            raise Unseen(self.name)
        self.is_rewritten = True
        return text


def _is_made(edit: Replacement, text: str) -> bool:
    return occurs(edit.text, text) and (occurs(edit.search, edit.text) or not occurs(edit.search, text))
