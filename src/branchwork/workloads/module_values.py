"""The values that a caller has changed in its own modules, which a process that imports them would miss.

    python -m branchwork.workloads.module_values FILE

replaces the list of places in FILE with the hash of what each holds in a new process.
"""

import json
import os
import pkgutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from branchwork.workloads.value_hash import ValueHasher

_LIBRARIES = (sysconfig.get_path("stdlib"), str(Path(__file__).parents[1]))
_GENERATORS = ("random.", "numpy.random.", "torch._C.Generator")
_AS_IMPORTED: dict[tuple[str, str], tuple[object, str | None]] = {}
"""By place: the spec of its module, which a reload replaces, and the hash of what an import put there."""


class ModuleValue(NamedTuple):
    """An attribute of a module, or of one of its classes or functions."""

    owner: Any
    name: str
    value: Any

    @property
    def place(self) -> tuple[str, str]:
        within = "" if isinstance(self.owner, ModuleType) else self.owner.__qualname__
        return f"{_module_of(self.owner).__name__}:{within}", self.name


def changed_values(function: object) -> list[ModuleValue]:
    """Those that `function` may use, and that differ from what an import gives.

    Finding out takes a new process that imports the modules, unless the function uses no data of theirs.
    A random generator is left as the import makes it, and so is a value that cannot be pickled.
    """
    hashes = []
    for each in _used_by(function):
        digest = (hasher := ValueHasher()).hash(each.value)
        kind = type(each.value)
        if not hasher.met_unpicklable and not f"{kind.__module__}.{kind.__name__}".startswith(_GENERATORS):
            hashes.append((each, _module_of(each.owner).__spec__, digest))
    unknown = [
        (each.place, spec) for each, spec, _ in hashes if _AS_IMPORTED.get(each.place, [0])[0] is not spec
    ]
    for (place, spec), imported in zip(
        unknown, _hash_elsewhere([place for place, _ in unknown]), strict=False
    ):
        _AS_IMPORTED[place] = (spec, imported)
    changed = [each for each, _, digest in hashes if _AS_IMPORTED.get(each.place, (0, digest))[1] != digest]
    return sorted(changed, key=lambda each: each.place)


def _used_by(function: object) -> list[ModuleValue]:
    """The attributes whose names occur in the code that `function` reaches."""
    hasher = ValueHasher()
    hasher.hash(function)
    sent = len(hasher.functions)  # these bring their globals with them
    found: dict[tuple[int, str], ModuleValue] = {}
    while True:
        names = {
            name for code in hasher.code for name in (*code.co_names, *code.co_consts) if type(name) is str
        }
        modules = [*map(sys.modules.get, names), *map(_module_of, hasher.named + hasher.functions[sent:])]
        owners = {id(each): each for each in (*hasher.named, *modules) if _is_users(_module_of(each))}
        attributes = (each for owner in owners.values() for each in _attributes(owner, names))
        if not (new := [each for each in attributes if (id(each.owner), each.name) not in found]):
            return list(filter(_may_be_changed, found.values()))
        found |= {(id(each.owner), each.name): each for each in new}
        hasher.hash([each.value for each in new])


def _attributes(owner: Any, names: set[str]) -> Iterator[ModuleValue]:
    if isinstance(owner, FunctionType):
        wanted = {
            name: getattr(owner, name)
            for name in ("__code__", "__closure__", "__defaults__", "__kwdefaults__")
        }
    elif isinstance(owner, type):  # Python calls its special methods without naming them
        special = {name: each for name, each in vars(owner).items() if isinstance(each, FunctionType)}
        wanted = special | {"__bases__": owner.__bases__}
    else:
        wanted = {}
    attributes = getattr(owner, "__dict__", {})
    wanted |= {name: attributes[name] for name in {*names, "__wrapped__"}.intersection(attributes)}
    return (ModuleValue(owner, name, value) for name, value in wanted.items())


def _may_be_changed(attribute: ModuleValue) -> bool:
    """Whether it is data, or a function or class other than the one that was defined under its name."""
    owner, name, value = attribute
    if not isinstance(owner, ModuleType | type | FunctionType) or isinstance(value, ModuleType):
        return False
    if name in ("__defaults__", "__kwdefaults__"):
        return value is not None
    is_as_defined = getattr(value, "__name__", None) == name and getattr(value, "__module__", 0) != "__main__"
    return not name.startswith("__") and not (isinstance(value, FunctionType | type) and is_as_defined)


def _module_of(value: Any) -> Any:
    return value if isinstance(value, ModuleType) else sys.modules.get(getattr(value, "__module__", ""))


def _is_users(module: Any) -> bool:
    file = getattr(module, "__dict__", {}).get("__file__")
    libraries = (*(folder for folder in sys.path if folder.endswith("-packages")), *_LIBRARIES)
    return isinstance(file, str) and module.__name__ != "__main__" and not file.startswith(libraries)


def _hash_elsewhere(places: list[tuple[str, str]]) -> list[str | None]:
    """Gives none if a module cannot be imported, which each call of the function will then report."""
    if not places:
        return []
    with TemporaryDirectory() as folder:
        (file := Path(folder, "places.json")).write_text(json.dumps([list(map(str, sys.path)), places]))
        quiet = subprocess.DEVNULL
        command = [sys.executable, "-P", "-m", __name__, str(file)]
        done = subprocess.run(command, stdin=quiet, stdout=quiet, stderr=quiet, check=False)
        return [] if done.returncode else list(json.loads(file.read_bytes()))


def _hash_here(owner: str, name: str) -> str | None:
    """None if the import does not define it."""
    import_module(owner.partition(":")[0])
    with suppress(AttributeError, KeyError):
        found = pkgutil.resolve_name(owner)
        return ValueHasher().hash(getattr(found, name) if name.startswith("__") else vars(found)[name])
    return None


if __name__ == "__main__":
    listed = Path(sys.argv[1])
    sys.path[:], asked = json.loads(listed.read_bytes())
    listed.write_text(json.dumps([_hash_here(*place) for place in asked]))
    os._exit(0)  # a module may have started a thread that never ends
