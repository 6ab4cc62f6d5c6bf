"""Finding and building the class that a campaign file names: built in, or `module:Class`."""

import inspect
import sys
from collections.abc import Iterable, Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from branchwork.built_in import BuiltIn
from branchwork.config.base import explain
from branchwork.config.campaign import Plugin
from branchwork.errors import UserError, suggestion
from branchwork.extras import require_extra


def find_object(kind: str, built_in: Mapping[str, str], folder: Path | None, place: str) -> Any:
    """Users' modules are looked for beside the campaign file first. `place` is the key, for errors."""
    module, _, name = built_in.get(kind, kind).partition(":")
    if not name:
        raise UserError(f"{place}: unknown kind {kind!r}; {suggestion(kind, [*built_in, 'module:Class'])}")
    if folder is not None and str(folder) not in sys.path:
        # A built-in's options may name a user's class too, but no file there should shadow its imports.
        sys.path.insert(len(sys.path) if kind in built_in else 0, str(folder))
    try:
        return getattr(import_module(module), name)
    except Exception as error:
        raise UserError(f"{place}: cannot load {kind}: {type(error).__name__}: {error}") from error


def find_class(kind: str, built_in: Mapping[str, str], folder: Path | None, place: str) -> type[Any]:
    """As `find_object`, but raises a UserError for anything but a class."""
    if not isinstance(found := find_object(kind, built_in, folder, place), type):
        raise UserError(f"{place}: {kind} is not a class")
    return found


def find_built_in_or_own(
    kind: str, table: Mapping[str, BuiltIn], folder: Path | None, place: str
) -> type[Any]:
    """As `find_class`, but first refuses a built-in whose extra is not installed."""
    if kind in table and (extra := table[kind].extra):
        require_extra(extra)
    return find_class(kind, {name: row.target for name, row in table.items()}, folder, place)


def require_methods(cls: type[Any], kind: str, place: str, methods: Iterable[str]) -> None:
    """Raises a UserError unless the class that `kind` names has all of `methods`."""
    if missing := [method for method in methods if not callable(getattr(cls, method, None))]:
        raise UserError(f"{place}: {kind} has no method {' or '.join(missing)}")


def build(
    cls: type[Any], spec: Plugin, place: str, methods: tuple[str, ...], *args: Any, **given: Any
) -> Any:
    """`cls(*args, **given, **options)`, once it is seen to have the protocol's `methods`."""
    require_methods(cls, spec.kind, place, methods)
    parameters = inspect.signature(cls).parameters
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        known = [name for name in list(parameters)[len(args) :] if name not in given]
        for key in spec.options:
            if key not in known:
                hint = suggestion(key, [*known, *type(spec).model_fields])
                raise UserError(f"{place}.{key}: unknown key; {hint}")
    try:
        return cls(*args, **given, **spec.options)
    except ValidationError as error:
        raise explain(error, place) from None
    except UserError as error:
        if isinstance(error.__cause__, ValidationError):
            raise explain(error.__cause__, place) from None
        raise UserError(f"{place}: {error}") from None
    except Exception as error:
        raise UserError(f"{place}: cannot build {spec.kind}: {type(error).__name__}: {error}") from error
