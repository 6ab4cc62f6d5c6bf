"""What a release offers to programs: its names with their arguments, and its commands with their flags.

`python surface.py > RELEASE.json`, with that release on the path, writes the list that tests/releases keeps.
"""

import inspect
import json
from contextlib import suppress
from importlib import import_module

import typer

MODULES = ["api", "agents", "agents.conformance", "data", "errors", "grpo", "metabbo", "search", "store"]
MODULES += ["workloads", "workloads.conformance"]


def arguments(function):
    """In order, with `*` before one that must be named and `?` after one that may be left out."""
    with suppress(ValueError, TypeError):
        return " ".join(
            f"{'*' * (each.kind >= each.KEYWORD_ONLY)}{each.name}{'?' * _is_optional(each)}"
            for each in inspect.signature(function).parameters.values()
        )
    return ""


def _is_optional(parameter):
    return parameter.default is not parameter.empty or parameter.kind in (
        parameter.VAR_POSITIONAL,
        parameter.VAR_KEYWORD,
    )


def names():
    for module in (import_module(f"branchwork.{name}") for name in MODULES):
        for name in getattr(module, "__all__", ()):
            thing = getattr(module, name)
            yield f"{module.__name__}.{name}", arguments(thing)
            for member, value in inspect.getmembers_static(thing) if inspect.isclass(thing) else ():
                function = getattr(value, "fget", getattr(value, "__func__", value))
                if not member.startswith("_") and str(getattr(function, "__module__", "")).startswith(
                    "branchwork"
                ):
                    yield f"{module.__name__}.{name}.{member}", arguments(function)


def flags():
    from branchwork.cli.app import app

    commands = typer.main.get_command(app).commands
    return {
        name: [flag for each in command.params for flag in each.opts if flag.startswith("-")]
        for name, command in commands.items()
    }


if __name__ == "__main__":
    print(json.dumps({"names": dict(names()), "flags": flags()}, indent=1))
