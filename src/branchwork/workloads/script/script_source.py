"""What a Python script's source says of how it takes its arguments. The script is read, and never run."""

import ast
import warnings
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

from branchwork.errors import UserError

_MOST_FILES = 200
_LISTS_AS_WORDS = {"tyro", "HfArgumentParser", "TrlParser", "simple_parsing", "tap"}
"""Libraries that make an option with `nargs` of every list in a class of settings."""
_TAKE_FALSE = {"HfArgumentParser", "TrlParser"}
"""Their switches also take a value, and many are on by default."""


class ScriptSource:
    """The Python files that a command names, and the modules beside them that they import."""

    def __init__(self, command: Sequence[str], folder: Path) -> None:
        self._command, self._folder = command, folder

    def takes_words(self, option: str) -> bool:
        """Whether `option`, such as `--layers`, takes a list as several arguments."""
        if (keywords := self._declared(option)) is not None:
            return keywords.get("nargs", "None") not in ("'?'", "None", "argparse.OPTIONAL")
        return option.startswith("-") and bool(self._imported & _LISTS_AS_WORDS)

    def switch_off(self, option: str) -> str | None:
        """The argument that turns the switch `option` off, if leaving it out might not.

        Raises:
            UserError: It is on whether or not it is given.
        """
        name = option.lstrip("-")
        if (keywords := self._declared(option)) is not None:
            action, is_on = keywords.get("action", ""), keywords.get("default") == "True"
            if action.endswith("BooleanOptionalAction"):
                return f"--no-{name}"
            if is_on and action == "'store_true'":
                raise UserError(
                    f"{option} is on by default; name the option that turns it off, as in flag(--no-{name})"
                )
            return f"{option}=False" if is_on and keywords.get("nargs") == "'?'" else None
        for call in self._calls:
            first = str(getattr(call.args[0], "value", "")) if call.args else ""
            if first.partition("/")[0] == option and "/" in first:  # click's "--amp/--no-amp"
                return first.partition("/")[2]
            if first == name and ast.unparse(call.func).endswith(("DEFINE_bool", "DEFINE_boolean")):
                return f"--no{name}"
        group, dot, last = name.rpartition(".")
        is_negative = last.startswith(("no-", "no_"))
        fields = {ast.unparse(node.target) for node in self._nodes if isinstance(node, ast.AnnAssign)}
        if "tyro" in self._imported and last.replace("-", "_") in fields:
            return f"--{group}{dot}no-{last}"
        if "tyro" in self._imported and is_negative and last[3:].replace("-", "_") in fields:
            return f"--{group}{dot}{last[3:]}"
        return f"{option}=False" if self._imported & _TAKE_FALSE and not is_negative else None

    def _declared(self, option: str) -> dict[str, str] | None:
        """The source of each keyword argument in the call that adds `option` to a parser, if there is one."""
        for call in self._calls:
            if any(isinstance(each, ast.Constant) and each.value == option for each in call.args):
                keywords = {str(each.arg): ast.unparse(each.value) for each in call.keywords}
                if keywords or getattr(call.func, "attr", "") in ("add_argument", "option"):
                    return keywords
        return None

    def unconditional_calls(self, names: Sequence[str]) -> list[ast.Call]:
        """The calls of a function or class with one of these names, but for those that an `if` may skip."""
        calls = [call for call in self._calls if ast.unparse(call.func).rpartition(".")[2] in names]
        branches = (
            node
            for node in (self._nodes if calls else ())
            if isinstance(node, ast.If | ast.IfExp) and "__main__" not in ast.unparse(node.test)
        )
        conditional = {each for branch in branches for each in ast.walk(branch)}
        return [call for call in calls if call not in conditional]

    @property
    def uses_lightning(self) -> bool:
        return not self._imported.isdisjoint({"lightning", "pytorch_lightning"})

    @cached_property
    def _calls(self) -> list[ast.Call]:
        return [node for node in self._nodes if isinstance(node, ast.Call)]

    @property
    def uses_hydra(self) -> bool:
        return "hydra" in self._imported

    @cached_property
    def _imported(self) -> set[str]:
        return {part for node in self._nodes for name in _imports(node) for part in name.split(".")}

    @cached_property
    def _nodes(self) -> list[ast.AST]:
        pairs = zip(("", *self._command), self._command, strict=False)
        files: list[Path] = []
        for before, word in pairs:
            if before == "-m":
                files += _files_of(word, self._folder) + _files_of(f"{word}.__main__", self._folder)
            elif word.endswith(".py"):
                files.append(self._folder / word)
        roots = [self._folder, *(file.parent for file in files)]
        nodes: list[ast.AST] = []
        for file in files:  # the list grows as imports are found
            for node in nodes_of(file):
                nodes.append(node)
                level = getattr(node, "level", 0)
                for root in file.parents[level - 1 : level] if level else roots:
                    found = (each for name in _imports(node) for each in _files_of(name, root))
                    files += [each for each in found if each not in files and len(files) < _MOST_FILES]
        return nodes


def nodes_of(file: Path) -> Iterator[ast.AST]:
    """Nothing for a file that this Python cannot read: running it will say why."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.walk(ast.parse(file.read_bytes()))
    except (OSError, SyntaxError, ValueError, RecursionError):
        return iter(())


def _imports(node: ast.AST) -> list[str]:
    """The dotted names that an import statement may load."""
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom):
        package = [node.module] if node.module else []
        return [*package, *(".".join([*package, alias.name]) for alias in node.names)]
    return []


def _files_of(module: str, root: Path) -> list[Path]:
    path = module.replace(".", "/")
    return [file for file in (root / f"{path}.py", root / path / "__init__.py") if file.is_file()]
