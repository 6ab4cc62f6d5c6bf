"""Putting the definitions that a snippet of Python shows in the place of the file's own."""

import ast
import re
import textwrap
from collections.abc import Sequence
from itertools import pairwise

from branchwork.workloads.research.editing.elisions import code_lines, elision
from branchwork.workloads.research.editing.python import DEFINITIONS, IMPORTS, bound, class_head, parse, used
from branchwork.workloads.research.editing.replacing import indent


class _Uncertain(Exception):
    """The place of a statement is not known, or the statement is not whole."""


def spliced(old: str, snippet: str) -> str | None:
    """`old` with the snippet's imports, functions, methods and constants. None if that is not certain."""
    is_indented, snippet = textwrap.dedent(snippet) != snippet, textwrap.dedent(snippet)
    if not (tree := parse(old)) or not (new := parse(snippet)):
        return None
    scope: ast.Module | ast.ClassDef = tree
    functions = [node for node in new.body if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)]
    if is_indented or any(each.arg in ("self", "cls") for node in functions for each in node.args.args[:1]):
        owners = [n for n in tree.body if isinstance(n, ast.ClassDef) and bound(*n.body) & bound(*functions)]
        if len(owners) != 1 or not all(isinstance(node, (*DEFINITIONS, ast.Expr)) for node in new.body):
            return None
        scope = owners[0]
    splice = _Splice(old, snippet)
    try:
        splice.merge(scope.body, new.body)
    except _Uncertain:
        return None
    result = splice.result()
    added = bound(*(node for node in new.body if not isinstance(node, IMPORTS))) - bound(*scope.body)
    is_used = all(len(re.findall(rf"\b{name}\b", result)) > 1 for name in added)
    return result if is_used else None  # an unused new name may be a renamed one, or an example


class _Splice:
    def __init__(self, old: str, snippet: str) -> None:
        self._old, self._new = old.split("\n"), snippet.split("\n")
        self._changes: list[tuple[int, int, list[str]]] = []
        """Where old lines start and end, and the lines that take their place."""

    def merge(self, old: Sequence[ast.stmt], new: Sequence[ast.stmt]) -> None:
        code = [node for node in old if not _is_constant(node) and not _is_future_import(node)]
        if not code or any(_shares_a_line(each) for each in (old, new)):
            raise _Uncertain
        margin, known = indent(self._old[code[0].lineno - 1]), set(map(ast.dump, old))
        waiting: list[ast.stmt] = []
        places = []
        for node in new:
            if _is_constant(node) or ast.dump(node) in known:
                continue
            if isinstance(node, IMPORTS):
                self._changes.append((_start(code[0]), _start(code[0]), self._lines(node, margin)))
            elif (earlier := _counterpart(node, old)) is None:
                waiting.append(node)
            elif earlier in places:
                raise _Uncertain
            else:
                places.append(earlier)
                self._replace(earlier, node, margin)
        for node in waiting:
            at = min(map(_start, places), default=None)
            later = bound(*(each for each in old if at is not None and _start(each) >= at))
            if at is None or (not isinstance(node, ast.FunctionDef) and used(node) & later):
                raise _Uncertain
            self._refuse_elision("", node)
            self._changes.append((at, at, [*self._lines(node, margin), ""]))

    def result(self) -> str:
        lines = list(self._old)
        for start, end, new in sorted(self._changes, key=lambda change: change[:2])[::-1]:
            lines[start:end] = new
        return "\n".join(lines)

    def _replace(self, old: ast.stmt, new: ast.stmt, margin: str) -> None:
        if (
            isinstance(old, ast.ClassDef)
            and isinstance(new, ast.ClassDef)
            and bound(*old.body) - bound(*new.body)
        ):
            if class_head(old) != class_head(new):
                raise _Uncertain
            self.merge(old.body, new.body)
            return
        before = "\n".join(self._old[_start(old) : old.end_lineno])
        if (_returns(old) and not _returns(new)) or _is_excerpt(before, "\n".join(self._lines(new, margin))):
            raise _Uncertain
        self._refuse_elision(before, new)
        is_decorated = _start(new) < new.lineno - 1
        start = _start(old) if is_decorated else old.lineno - 1  # decorators that it leaves out stay
        self._changes.append((start, old.end_lineno or 0, self._lines(new, margin)))

    def _refuse_elision(self, old: str, node: ast.stmt) -> None:
        end = node.end_lineno or 0
        while end < len(self._new) and not self._new[end][: node.col_offset + 1].strip():
            end += 1  # comments at the end of a body are no part of the node
        if elision(old, "\n".join(self._new[_start(node) : end])):
            raise _Uncertain

    def _lines(self, node: ast.stmt, margin: str) -> list[str]:
        lines = self._new[_start(node) : node.end_lineno]
        return [margin + line.removeprefix(indent(lines[0])) if line.strip() else line for line in lines]


def _counterpart(node: ast.stmt, old: Sequence[ast.stmt]) -> ast.stmt | None:
    """The one statement of `old` that `node` is a new version of. None if `node` defines something new."""
    names = bound(node)
    if isinstance(node, ast.If) and "__name__" in used(node.test):
        guards = [each for each in old if isinstance(each, ast.If) and "__name__" in used(each.test)]
        if len(guards) == 1:
            return guards[0]
    elif isinstance(node, DEFINITIONS) or (
        isinstance(node, ast.Assign | ast.AnnAssign) and not names & used(node)
    ):
        same = [each for each in old if bound(each) & names]
        if names and not same:
            return None
        if len(same) == 1 and type(same[0]) is type(node) and bound(same[0]) == names:
            return same[0]
    raise _Uncertain


def _is_excerpt(old: str, new: str) -> bool:
    """Whether a definition shows only the first lines of the old one, with at most one of them changed."""
    before, after = code_lines(old), code_lines(new)
    same = sum(one == other for one, other in zip(before, after, strict=False))
    return (
        2 < len(after) < len(before) * 0.6 and same >= len(after) - 1 and not after[-1].startswith("return")
    )


def _start(node: ast.stmt) -> int:
    """The index of its first line, with any decorators."""
    return min(each.lineno for each in [node, *getattr(node, "decorator_list", ())]) - 1


def _shares_a_line(nodes: Sequence[ast.stmt]) -> bool:
    return any(one.end_lineno == other.lineno for one, other in pairwise(nodes))


def _is_constant(node: ast.stmt) -> bool:
    """A docstring, `...` or `pass`."""
    return isinstance(node, ast.Pass) or (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))


def _is_future_import(node: ast.stmt) -> bool:
    return isinstance(node, ast.ImportFrom) and node.module == "__future__"


def _returns(node: ast.stmt) -> bool:
    return any(isinstance(each, ast.Return) and each.value for each in ast.walk(node))
