"""Telling the code that a reply means as a change from the code that it only shows."""

import re
import textwrap
from collections.abc import Sequence

from branchwork.llm import Unusable
from branchwork.workloads.research.code import Code
from branchwork.workloads.research.editing.elisions import code_lines, elision
from branchwork.workloads.research.editing.forms import FORM, Block, CodeEdit, Replacement
from branchwork.workloads.research.editing.labels import suits
from branchwork.workloads.research.editing.replacing import filled, holds_lines, indent, occurs
from branchwork.workloads.research.editing.wholeness import says_whole
from branchwork.workloads.research.prompting.listing import definitions

_OUTPUT = re.compile(
    r'\s*(?:Traceback \(most|File ".*", line \d'
    r"|\w+(?:Error|Warning): |\$ |>>> |pip install |python3? \S)"
)
_SAYS_AFTER = re.compile(
    r"^\W*(?:after|new|with|to|by|into|fixed|updated|now)\b"
    r"|\b(?:with|to|becomes?|be|read|instead|use)(?: this)?\W*$",
    re.IGNORECASE,
)
_SAYS_FINAL = re.compile(
    r"\b(?:final|corrected|revised|fixed|wait|oops|actually|correction|on second thought)\b", re.IGNORECASE
)
_SAYS_ASIDE = re.compile(
    r"\b(?:for (?:example|instance)|e\.g\.|usage|alternative(?:ly)?|could|would|might|draft|first attempt"
    r"|sketch|pseudo-?code|formula"
    r"|to (?:run|test|check|verify)|later|next time|if (?:this|that|it) fails)\b",
    re.IGNORECASE,
)
_SAYS_ALSO = re.compile(
    r"\b(?:also|and|then|finally|additionally|forget to),? "
    r"(?:add|insert|append|replace|change|put|update|set)\b"
    r"|\b(?:part (?:2|two)|continued)\b|\bin `?[\w/]+\.\w+`?,? (?:add|replace)\b",
    re.IGNORECASE,
)


def is_output(block: Block, code: Code) -> bool:
    """Whether it is a command, a traceback or the like, which belongs in none of the files."""
    if _OUTPUT.match(block.text) and not (block.file or "").endswith((".sh", ".txt", ".md")):
        return True
    if block.is_labelled and block.language in ("text", "txt", "plaintext"):
        return False
    return not any(suits(block.language, name) for name in ([block.file] if block.file else code))


def without_quotations(edits: Sequence[CodeEdit], code: Code, known: Code) -> list[CodeEdit]:
    """Without code that is in the `known` files already, and without edits that a later one replaces."""
    edits = _paired(edits, code)
    meant = [
        edit
        for number, edit in enumerate(edits, 1)
        if not (
            _is_quotation(edit, known)
            if isinstance(edit, Block)
            else any(_supersedes(later, edit) for later in edits[number:])
        )
    ]
    # A new version that only loses lines looks like a quotation.
    return meant or [max(edits, key=lambda x: (x.text not in code.values(), x.is_labelled, len(x.text)))]


def _is_quotation(block: Block, texts: Code) -> bool:
    """Whether all its code is in one of the files already. Comments and gaps may have been added."""
    lines = [line for line in map(_uncommented, code_lines(block.text)) if not elision("", line)]
    if not lines:
        return holds_lines(texts.get(block.file or "", ""), block.text)
    for name in [block.file] if block.is_labelled and block.file else texts:
        text = texts.get(name, "")
        if all(line in text for line in lines):
            have = "\n".join(["", *map(_uncommented, code_lines(text)), ""])
            is_a_phrase = (
                len(lines) == 1
                and not block.is_labelled
                and re.search(rf"{re.escape(lines[0])}(?![\w.])", have)
            )
            if is_a_phrase or elision(text, block.text) or "\n".join(["", *lines, ""]) in have:
                return True
    return False


def _paired(edits: Sequence[CodeEdit], code: Code) -> list[CodeEdit]:
    """With each block of old lines and the block of new ones after it joined into one replacement."""
    result: list[CodeEdit] = []
    for edit in edits:
        last = result[-1] if result else None
        if isinstance(edit, Block) and isinstance(last, Block) and _is_a_pair(last, edit, code):
            new = _aligned(last.text, edit.text)
            result[-1] = Replacement(last.file or edit.file, last.text, new, last.lead, is_diff=True)
        else:
            result.append(edit)
    return result


def _supersedes(later: CodeEdit, edit: Replacement) -> bool:
    """Whether `later` repeats or corrects the edit."""
    if not isinstance(later, Replacement) or (later.file and edit.file and later.file != edit.file):
        return False
    same_place = (later.search, later.line, later.below) == (edit.search, edit.line, edit.below)
    return same_place and (later.text == edit.text or bool(_SAYS_FINAL.search(later.lead)))


def is_aside(block: Block) -> bool:
    """Whether the prose presents it as an example, a draft or an alternative."""
    return bool(_SAYS_ASIDE.search(block.sentence)) and not says_whole(block)


def is_correction(block: Block) -> bool:
    return bool(_SAYS_FINAL.search(block.lead)) and not is_aside(block)


def last_version(name: str, blocks: Sequence[Block]) -> Block:
    """Of several blocks that could each be the whole file, the one that is meant. Raises Unusable."""
    if is_correction(blocks[-1]) and len(blocks[-1].text) > max(len(each.text) for each in blocks) / 3:
        return blocks[-1]
    longest = max(len(code_lines(each.text)) for each in blocks)
    for is_likely in (says_whole, lambda each: each.is_labelled, lambda each: not is_aside(each)):
        blocks = list(filter(is_likely, blocks)) or blocks
    blocks = [each for each in blocks if len(code_lines(each.text)) > min(longest / 3, 10)] or blocks
    if len({tuple(filled(each.text)) for each in blocks}) > 1:
        raise Unusable(
            f"it gives {name} more than once, or in pieces. Give only the new version, in one block."
        )
    return blocks[-1]


def refuse_if_left_out(block: Block, texts: Code) -> None:
    """Raise Unusable if the prose asks for a change with this block, and no edit has made it."""
    lines = {line for line in code_lines(block.text) if not elision("", line)}
    is_made = any(lines <= set(filled(text)) for text in texts.values())
    if _SAYS_ALSO.search(block.sentence) and not (is_aside(block) or is_made):
        first = filled(block.text)[0][:80]
        raise Unusable(f"the place of the block that starts with `{first}` is not known. {FORM}")


def likely_files(block: Block, code: Code) -> list[str]:
    """The files that a block with no name may be meant for: those that define the same names."""
    names = [name for name in code if suits(block.language, name)]
    if len(names) <= 1:
        return names
    shared = {name: len(_heads(name, code[name]) & _heads(name, block.text)) for name in names}
    return [name for name in names if shared[name] == max(shared.values())]


def overlap(name: str, blocks: Sequence[Block]) -> bool:
    """Whether all the blocks define one and the same name, and so are versions of each other."""
    return bool(set.intersection(*(_heads(name, each.text) for each in blocks)))


def _heads(name: str, text: str) -> set[str]:
    return {*definitions(name, text), *re.findall(r"^\w+(?= *=)|(?<= def )\w+", text, re.MULTILINE)}


def _is_a_pair(old: Block, new: Block, code: Code) -> bool:
    texts = [text for name, text in code.items() if occurs(old.text, text) and new.file in (None, name)]
    if not texts or not _SAYS_AFTER.search(new.sentence) or says_whole(new) or is_aside(new):
        return False
    if len(code_lines(old.text)) > max(len(code_lines(texts[0])) / 2, 3):
        return False  # the new block has to pass as a whole file
    rest = {line for line in code_lines(texts[0]) if len(line) > 8} - set(filled(old.text))
    heads = _heads(".py", texts[0]) - _heads(".py", old.text)
    repeats_the_rest = len(rest & set(filled(new.text))) > len(rest) / 2
    return not (repeats_the_rest or heads & _heads(".py", new.text))


def _aligned(old: str, new: str) -> str:
    """`new`, indented as `old` is."""
    return textwrap.indent(textwrap.dedent(new), indent(old)) if indent(old) != indent(new) else new


def _uncommented(line: str) -> str:
    return re.sub(r"\s+(?:#|//) .*", "", line)
