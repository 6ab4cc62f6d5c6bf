"""Whether a block of code is a whole file or a part of one. A part never replaces the file."""

import ast
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Literal

from branchwork.llm import Unusable
from branchwork.workloads.research.code import syntax_fault
from branchwork.workloads.research.editing import python
from branchwork.workloads.research.editing.elisions import code_lines, elision
from branchwork.workloads.research.editing.forms import Block
from branchwork.workloads.research.editing.markers import START, Region, region
from branchwork.workloads.research.editing.splicing import spliced
from branchwork.workloads.research.prompting.listing import definitions

_TRIVIAL = 3
"""A file with no more lines of code than this has nothing to lose but what others use."""
_SAYS_WHOLE = re.compile(
    r"\b(?:whole|complete|full|entire|rewritten)\b[\w ,*`-]{0,24}?"
    r"(?:\b(?:file|script|program|module|solution|rewrite)\b|\w\.\w{1,4}\b)"
    r"|\b(?:whole|complete|full|entire) (?:new |updated )?code\b|\((?:whole|complete|full)\)"
    r"|\bfrom scratch\b|\brewr[io]te (?:of )?(?:the (?:file|script|program|module)|`?[\w/]+\.\w)",
    re.IGNORECASE,
)
_SAYS_PART = re.compile(
    r"\b(?:this|these|that|the|following|changed|updated|relevant|new) (?:`?\w+`? )?"
    r"(?:lines?|functions?|methods?|parts?|sections?|snippet|loop|keys?|settings?)\W*(?:to|with|is|becomes)?\W*$"
    r"|\bin `?[\w/]+\.\w+`?,? (?:replace|change|update|set|add)\b|^\W*(?:add|append|insert)\b"
    r"|\breplace `\w+(?:\(\))?`|\b(?:the rest|everything else) (?:\w+ ){0,4}(?:unchanged|same)\b",
    re.IGNORECASE,
)
_KEY = re.compile(r"""^ {0,2}["']?([\w.-]+)["']? *(?:=|: |:$|<-)""", re.MULTILINE)


@dataclass(frozen=True)
class Reading:
    kind: Literal["whole", "spliced", "doubtful", "partial"]
    text: str = ""
    """The new file, unless the block is partial."""
    reason: str = ""
    """Why it is not taken as whole."""


def says_whole(block: Block) -> bool:
    return bool(_SAYS_WHOLE.search(block.sentence)) or START in block.text


def says_part(block: Block) -> bool:
    return bool(_SAYS_PART.search(block.sentence)) and not says_whole(block)


def check_syntax(name: str, old: str, new: str) -> None:
    """Raise Unusable if `new` is not valid Python, and `old` was."""
    if (fault := syntax_fault(name, new)) and not syntax_fault(name, old):
        raise Unusable(f"the new {name} is not valid Python: {fault}.")


def read_block(name: str, old: str, block: Block, others: Collection[str]) -> Reading:
    """What the block means for the file `name`. `others` are the texts that may use it. Raises Unusable."""
    part = region(name, old, block.text)
    whole, is_called_part = part.file_with(part.new), says_part(block)
    is_empty = not code_lines(part.old)
    reason = None if is_empty else _why_partial(name, old, part, others)
    doubt = None if is_empty or reason or says_whole(block) else _why_doubtful(name, part, is_called_part)
    may_splice = name.endswith(".py") and (reason or (doubt and (is_called_part or not block.is_labelled)))
    if may_splice and (text := spliced(part.old, part.new)):
        return Reading("spliced", part.file_with(text))
    if reason or (doubt and is_called_part):
        return Reading("partial", reason=reason or doubt or "")
    check_syntax(name, old, whole)
    return Reading("doubtful", whole, doubt) if doubt else Reading("whole", whole)


def why_incomplete(name: str, old: str, new: str, others: Iterable[str]) -> str | None:
    """Names the definitions that `new` drops although they are still used."""
    if not name.endswith(".py"):
        lost = sorted(definitions(name, old).keys() - definitions(name, new).keys())
        texts = [new, *(text for text in others if name.rpartition("/")[2].partition(".")[0] in text)]
        needed = [
            x for x in lost if x == "main" or any(re.search(rf"\b{re.escape(x)} ?\(", t) for t in texts)
        ]
    elif (before := python.parse(old)) and (after := python.parse(new)):
        needed = python.missing(name, before, after, others)
    else:
        return None
    return (
        f"it lacks {', '.join(f'`{x}`' for x in needed[:5])}, which the code still uses" if needed else None
    )


def _why_partial(name: str, old: str, part: Region, others: Iterable[str]) -> str | None:
    if line := elision(part.old, part.new):
        return f"the line `{line[:80]}` stands for code that is left out"
    if part.new.lstrip("\n").startswith((" ", "\t")) and not part.old.lstrip("\n").startswith((" ", "\t")):
        return "its first line is indented"
    return why_incomplete(name, old, part.file_with(part.new), others)


def _why_doubtful(name: str, part: Region, is_called_part: bool) -> str | None:
    before, after = code_lines(part.old), code_lines(part.new)
    shorter = f"it has {len(after)} lines of code where the file has {len(before)}"
    old, new = (python.parse(text) if name.endswith(".py") else None for text in (part.old, part.new))
    if old and new:
        return shorter if _drops_python(old, new, before, after, is_called_part) else None
    keys, new_keys = ({*_KEY.findall(text), *definitions(name, text)} for text in (part.old, part.new))
    if new_keys and new_keys < keys and len(after) < len(before):
        return shorter
    return (
        shorter
        if len(before) > _TRIVIAL and len(after) < len(before) * (1 if is_called_part else 0.6)
        else None
    )


def _drops_python(
    old: ast.Module, new: ast.Module, before: list[str], after: list[str], is_called_part: bool
) -> bool:
    """Whether the new code lacks parts of the old that a rewrite would have to replace."""
    names, actions = python.bound(new), [node for node in old.body if python.is_action(node)]
    is_script = any(map(python.is_action, new.body))
    if not is_script and python.reachable(old, python.used(*actions)) & names:
        return True  # nothing runs the new definitions
    if len(before) <= _TRIVIAL and not is_called_part:
        return False
    if is_script and actions:
        is_copied = len(set(after) & set(before)) > len(set(after)) / 2
        ends_early = is_copied and len(after) < len(before) * 0.8 and not _ends_alike(actions[-1], new)
        is_slight = len(after) < len(before) * (1 if is_called_part else 0.25)
        return ends_early or (is_slight and (is_called_part or not _ends_alike(actions[-1], new)))
    own = python.bound(*(node for node in old.body if not isinstance(node, python.IMPORTS)))
    lost = own - names - (set() if is_called_part else python.reachable(old, names))
    return bool(lost or python.lost_members(old, new)) and (is_called_part or len(after) < len(before))


def _ends_alike(last: ast.stmt, new: ast.Module) -> bool:
    """Whether the new script makes the call with which the old one ends, such as `to_csv`."""

    def called(node: ast.AST) -> list[str]:
        calls = (each.func for each in ast.walk(node) if isinstance(each, ast.Call))
        return [ast.unparse(each).rpartition(".")[2] for each in calls]

    return called(last)[0] in called(new)
