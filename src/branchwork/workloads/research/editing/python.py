"""The definitions of a Python file: which of them a new version loses, and who needs those."""

import ast
import re
import warnings
from collections.abc import Iterable
from pathlib import PurePosixPath

DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
IMPORTS = (ast.Import, ast.ImportFrom)
_LOADS_BY_PATH = re.compile(r"spec_from_file_location|import_module|__import__|runpy|SourceFileLoader")


def parse(text: str) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def bound(*nodes: ast.AST) -> set[str]:
    """The names that these statements bind in their own scope."""
    names = set()
    for node in nodes:
        if isinstance(node, DEFINITIONS):
            names.add(node.name)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
        elif not isinstance(node, ast.comprehension | ast.Lambda):
            names |= bound(*ast.iter_child_nodes(node))
    return names


def used(*nodes: ast.AST) -> set[str]:
    """The names that these statements read from their own scope or an outer one."""
    names = set()
    for node in nodes:
        inner = used(*ast.iter_child_nodes(node))
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            inner.add(node.id)
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
            inner -= {each.arg for each in ast.walk(node.args) if isinstance(each, ast.arg)}
            inner -= bound(*ast.iter_child_nodes(node))
        elif isinstance(node, ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp):
            inner -= bound(*(each.target for each in node.generators))
        elif isinstance(node, ast.ExceptHandler):
            inner.discard(node.name or "")
        names |= inner
    return names


def is_action(node: ast.stmt) -> bool:
    """Whether a top-level statement does the work of a script, as opposed to defining something."""
    is_statement = isinstance(node, ast.Expr | ast.If | ast.For | ast.While | ast.With | ast.Try)
    return is_statement and any(isinstance(each, ast.Call) for each in ast.walk(node))


def reachable(tree: ast.Module, names: set[str]) -> set[str]:
    """`names`, and all that their definitions use, directly or not."""
    statements = [(bound(node), used(node)) for node in tree.body]
    while more := {name for binds, uses in statements if binds & names for name in uses} - names:
        names = names | more
    return names


def missing(name: str, old: ast.Module, new: ast.Module, others: Iterable[str]) -> list[str]:
    """What `old` defines and `new` does not, although `new` or one of the texts `others` uses it."""
    lost = set() if "*" in bound(new) else bound(old) - bound(new)
    lost -= {each for node in ast.walk(new) if isinstance(node, ast.Global) for each in node.names}
    needed = lost & used(new)
    members = lost_members(old, new)
    attributes = [node for node in ast.walk(new) if isinstance(node, ast.Attribute)]
    members -= {node.attr for node in attributes if isinstance(node.ctx, ast.Store)}
    needed |= members & {node.attr for node in attributes}
    if not (lost or members):
        return []
    path = PurePosixPath(name)
    module = path.parent.name if path.stem == "__init__" else path.stem
    own = lost - bound(*(node for node in old.body if isinstance(node, IMPORTS)))
    for text in others:
        if (module in text or _LOADS_BY_PATH.search(text)) and (tree := parse(text)):
            taken, read = _taken_from(module, tree)
            needed |= taken & lost
            needed |= read & members if taken else set()
            needed |= read & own if _LOADS_BY_PATH.search(text) and not taken else set()
    return sorted(needed)


def lost_members(old: ast.Module, new: ast.Module) -> set[str]:
    """The methods and attributes that are gone from classes which keep their name and their bases."""
    before = {class_head(node): node for node in old.body if isinstance(node, ast.ClassDef)}
    lost: set[str] = set()
    for node in new.body:
        if isinstance(node, ast.ClassDef) and (earlier := before.get(class_head(node))):
            lost |= bound(*earlier.body) - bound(*node.body)
    return lost


def class_head(node: ast.ClassDef) -> tuple[str, ...]:
    return node.name, *map(ast.unparse, node.bases)


def _taken_from(module: str, tree: ast.Module) -> tuple[set[str], set[str]]:
    """The names that `tree` takes from the module, and all attributes that it reads of anything."""
    nodes, taken, aliases = list(ast.walk(tree)), set[str](), {module}
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and (node.module or "").rpartition(".")[2] == module:
            taken |= {each.name for each in node.names}
        elif isinstance(node, ast.alias) and node.asname and node.name.rpartition(".")[2] == module:
            aliases.add(node.asname)
    reads = [(ast.unparse(node.value), node.attr) for node in nodes if isinstance(node, ast.Attribute)]
    taken |= {attribute for owner, attribute in reads if owner.rpartition(".")[2] in aliases}
    taken |= used(tree) - bound(tree) if "*" in taken else set()
    return taken, {attribute for _, attribute in reads}
