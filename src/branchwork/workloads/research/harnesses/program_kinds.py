"""Telling an evaluator, a contract program and a plain script apart by their source, which is never run."""

import ast
import os
import re
from collections.abc import Sequence

from branchwork.runtime.processes import OWN_PYTHON, SOURCE_SUFFIXES
from branchwork.workloads.research.options import ResearchOptions
from branchwork.workloads.research.project import Project
from branchwork.workloads.research.running.sandbox import is_python
from branchwork.workloads.script.script_source import nodes_of

_SIGNS_OF_THE_CONTRACT = (
    re.compile(r"\b(argv|argparse|click|typer|fire)\b"),
    re.compile(r"'(train|evaluate)'|\bdef train\(|\bargv\[(2|-2|1:3?)\]"),
    re.compile(r"(\[|\.get\()'(result|outputs)'[])]|\.result\b(?!\()"),
)
"""It reads its arguments, knows of the steps, and looks up where to write."""
_OF_OPENEVOLVE = re.compile(r"(?i:\bopenevolve\b)|\bdef evaluate_stage1\(|\bdef evaluate\(program")
_TAKES_A_PATH = re.compile(r"\bdef evaluate\(\w*(path|file)")
_SCORES_A_PROGRAM = re.compile(r"\b(combined_score|spec_from_file_location|run_path|SourceFileLoader)\b")
_CALLED_ON_A_PROGRAM = re.compile(r"\bevaluate\(((sys\.)?argv\[1\]|'[^']*\.py')")
_SETTINGS = ("sys.path.", "os.environ.", "logging.", "warnings.")
_Function = ast.FunctionDef | ast.AsyncFunctionDef


def evaluator_in(options: ResearchOptions, project: Project) -> tuple[Sequence[str], str] | None:
    """The interpreter and the file, if `run` names an OpenEvolve evaluator and gives it no arguments."""
    if not options.run or not options.run[-1].endswith(".py"):
        return None
    *python, written = options.run
    if python and not (is_python(python[0]) and all(w[:1] == "-" for w in python[1:])):
        return None
    file = os.path.relpath(project.folder / written, project.folder)
    module = next(nodes_of(project.folder / file), None)
    if not isinstance(module, ast.Module) or not any(map(_offers_evaluate, module.body)):
        return None
    text = ast.unparse(module)  # without comments, and with one kind of quotes
    if _CALLED_ON_A_PROGRAM.search(text) and _SCORES_A_PROGRAM.search(text) and "argv[2]" not in text:
        is_evaluator = True
    elif not options.metric and all(sign.search(text) for sign in _SIGNS_OF_THE_CONTRACT):
        is_evaluator = False
    elif _OF_OPENEVOLVE.search(text) or not _does_something_when_run(module):
        is_evaluator = True
    else:
        is_evaluator = not (options.judge or file in project.original) and bool(
            _CALLED_ON_A_PROGRAM.search(text)
            or (_TAKES_A_PATH.search(text) and _SCORES_A_PROGRAM.search(text))
        )
    return (python or [OWN_PYTHON], file) if is_evaluator else None


def may_be_a_plain_script(options: ResearchOptions, project: Project) -> bool:
    """Whether nothing in the campaign's keys, or in the files that `run` names, points to the contract."""
    if options.judge:
        return False
    files = (project.folder / word for word in options.run if word.endswith(SOURCE_SUFFIXES))
    texts = (file.read_text(errors="replace").replace('"', "'") for file in files if file.is_file())
    return not any(all(sign.search(text) for sign in _SIGNS_OF_THE_CONTRACT) for text in texts)


def _offers_evaluate(statement: ast.stmt) -> bool:
    """Whether it defines or imports an `evaluate` that may be called with one argument."""
    if isinstance(statement, _Function):
        count = len(statement.args.posonlyargs) + len(statement.args.args)
        return statement.name == "evaluate" and count - len(statement.args.defaults) <= 1 <= count
    if isinstance(statement, ast.ImportFrom):
        return any((alias.asname or alias.name) == "evaluate" for alias in statement.names)
    return isinstance(statement, ast.Assign) and "evaluate" in map(ast.unparse, statement.targets)


def _does_something_when_run(module: ast.Module) -> bool:
    """False if it only makes definitions and settings, for another module to use."""
    own = [each.name for each in module.body if isinstance(each, _Function)]
    mentions_own = re.compile(rf"(?<![\w.])({'|'.join(['evaluate', 'print', *own])})\b(?! =)")
    for statement in module.body:
        is_call = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call)
        if is_call and not ast.unparse(statement).startswith(_SETTINGS):
            return True
        if isinstance(statement, ast.If | ast.For | ast.While | ast.With | ast.Try | ast.Assign) and (
            mentions_own.search(text := ast.unparse(statement)) or "__main__" in text
        ):
            return True
    return False
