"""A hash of a Python value with all that it refers to, which is the same in every process.

It covers what cloudpickle would send. The pickle itself will not do, since it also holds line numbers,
addresses, random ids of classes and the order of sets.
"""

import dis
import hashlib
import io
import marshal
import pickle
import pkgutil
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any, TypeVar

import cloudpickle

_PLAIN = frozenset({type(None), type(...), bool, int, float, complex, str, bytes})
_MARSHAL_VERSION = 2
"""The last that writes equal values alike, whether or not they are one object."""
_PROCESS_STATE = (("random", "_inst"), ("numpy.random.mtrand", "_rand"), ("os", "environ"))
_CACHED: Any = type(lru_cache(len))
_LARGEST_SEED = 2**64
"""Without a seed, NumPy draws one of 128 bits."""
_NOT_BEHAVIOUR = frozenset(
    {"__doc__", "__module__", "__firstlineno__", "__dict__", "__weakref__", "__slotnames__", "_abc_impl"}
    | {f"__pydantic_{name}__" for name in ("core_schema", "validator", "serializer", "parent_namespace")}
    | {"__signature__", "__pydantic_setattr_handlers__"}
)
"""Attributes of a class that describe it, or are derived from the others and hold addresses."""


@dataclass
class _Node:
    label: str
    parts: Iterator[Any]
    is_ordered: bool = True
    digests: list[bytes] = field(default_factory=list)


class ValueHasher:
    """Hashes values, and notes what it met in them."""

    def __init__(self) -> None:
        self.named: list[Any] = []
        """The modules, functions and classes that count by their name, since another process imports them."""
        self.code: list[CodeType] = []
        self.functions: list[FunctionType] = []
        """Those that count by their code."""
        self.met_unpicklable = False
        self._pickler = cloudpickle.Pickler(io.BytesIO())
        self._done: dict[int, tuple[Any, bytes]] = {}  # holds each value, so that its id is not used again

    def hash(self, value: object) -> str:
        """The SHA-256 of `value`. A part that cannot be pickled counts by its type alone."""
        stack: list[tuple[Any, _Node]] = [(None, root := _Node("", iter([value])))]
        depths: dict[int, int] = {}
        while stack:
            owner, node = stack[-1]
            for part in node.parts:
                if digest := _plain_digest(part) or self._done.get(id(part), (None, b""))[1]:
                    node.digests.append(digest)
                elif id(part) in depths:
                    node.digests.append(b"cycle %26d" % (len(stack) - depths[id(part)]))
                else:
                    depths[id(part)] = len(stack)
                    stack.append((part, self._open(part)))
                    break
            else:
                stack.pop()
                if stack:
                    digests = node.digests if node.is_ordered else sorted(node.digests)
                    digest = hashlib.sha256(b"".join([node.label.encode(), b"\0", *digests])).digest()
                    self._done[id(owner)] = (owner, digest)
                    stack[-1][1].digests.append(digest)
        return root.digests[0].hex()

    def _open(self, value: Any) -> _Node:
        if type(value) in (set, frozenset):
            return _Node(type(value).__name__, iter(sorted(value, key=_outline)), is_ordered=False)
        try:
            label, parts = self._parts(value)
        except Exception:  # any object's own `__reduce__` may raise anything
            self.met_unpicklable = True
            label, parts = "unpicklable", [type(value).__qualname__]
        return _Node(label, iter(parts))

    def _parts(self, value: Any) -> tuple[str, Any]:
        kind = type(value)
        if kind in (list, tuple):
            return kind.__name__, value
        if kind is dict:
            return "dict", [list(value), list(value.values())]
        if isinstance(value, set | frozenset):
            return "subclass of set", [kind, set(value), value.__getstate__()]
        if kind is CodeType:
            self.code.append(value)
            return "code", _code_parts(value)
        if kind is TypeVar:
            return "type variable", [value.__name__]
        if isinstance(value, FunctionType | type):
            return self._definition_parts(value)
        if recipe := made_anew(value):
            return "made anew", recipe
        return _library_parts(value) or self._pickled_parts(value)

    def _definition_parts(self, value: Any) -> tuple[str, Any]:
        if value.__module__ == "builtins" or self._pickler.reducer_override(value) is NotImplemented:
            self.named.append(value)
            return "name", [value.__module__, value.__qualname__]
        if isinstance(value, type):
            attributes = {name: each for name, each in vars(value).items() if name not in _NOT_BEHAVIOUR}
            return "class", [value.__name__, type(value), value.__bases__, _by_name(attributes)]
        self.functions.append(value)
        used = {
            name: value.__globals__[name] for name in _global_names(value.__code__) & set(value.__globals__)
        }
        own = [value.__code__, value.__defaults__, value.__kwdefaults__, value.__closure__]
        return "function", [*own, _by_name(vars(value)), _by_name(used)]

    def _pickled_parts(self, value: Any) -> tuple[str, Any]:
        if isinstance(value, CellType):
            with suppress(ValueError):
                return "cell", [value.cell_contents]
            return "cell", []
        if isinstance(value, ModuleType):
            self.named.append(value)
        reduce = self._pickler.dispatch_table.get(type(value))
        reduced: Any = reduce(value) if reduce else value.__reduce_ex__(pickle.HIGHEST_PROTOCOL)
        if isinstance(reduced, str):
            self.named.append(value)
            return "name", [getattr(value, "__module__", None), reduced]
        build, arguments, state, items, pairs, *_ = list(reduced) + [None] * 3
        if type(state) is dict and all(type(name) is str for name in state):
            state = _by_name(state)
            state.pop("_stop_words_id", None)  # an address, in scikit-learn's vectorizers
        return "object", [build, arguments, state, list(items or ()), list(pairs or ())]


def made_anew(value: Any) -> tuple[Callable[..., Any], tuple[Any, ...]] | None:
    """How a call gets its own `value`, where a copy would be wrong or cannot be made.

    A copy of a global or an unseeded generator would draw the same numbers in every call. A function under
    `functools.cache` is pickled by its name, which another process cannot find in the user's script.
    """
    for module, name in _PROCESS_STATE:
        if getattr(sys.modules.get(module), name, _PROCESS_STATE) is value:
            return pkgutil.resolve_name, (f"{module}:{name}",)
    if type(value) is _CACHED and (value.__module__ == "__main__" or "<locals>" in value.__qualname__):
        return _cached, (value.__wrapped__, value.cache_parameters())
    if type(value) is getattr(sys.modules.get("numpy.random"), "Generator", None):
        entropy = getattr(value.bit_generator.seed_seq, "entropy", None)
        if isinstance(entropy, int) and entropy > _LARGEST_SEED:
            return _unseeded, (type(value), type(value.bit_generator))
    return None


def _cached(function: Callable[..., Any], options: Mapping[str, Any]) -> Any:
    return lru_cache(**options)(function)


def _unseeded(generator: type, bits: type) -> Any:
    return generator(bits())


def _plain_digest(value: Any) -> bytes | None:
    kind = type(value)
    if kind in _PLAIN or (kind in (list, tuple) and _PLAIN.issuperset(map(type, value))):
        return hashlib.sha256(marshal.dumps(value, _MARSHAL_VERSION)).digest()
    if kind in (pickle.PickleBuffer, bytearray):
        return hashlib.sha256(value if kind is bytearray else value.raw()).digest()
    return None


def _outline(value: Any) -> str:
    """Orders the members of a set. If they refer to each other, their hashes depend on which comes first."""
    if type(value) in _PLAIN:
        return ""
    plain = [each for each in getattr(value, "__dict__", {}).values() if type(each) in _PLAIN]
    return f"{getattr(value, '__qualname__', type(value).__qualname__)} {plain}"


def _by_name(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: values[name] for name in sorted(values)}


def _global_names(code: CodeType) -> set[str]:
    names = {
        step.argval for step in dis.get_instructions(code) if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")
    }
    nested = (_global_names(each) for each in code.co_consts if isinstance(each, CodeType))
    return names.union(*nested) - {"__name__"}


def _code_parts(code: CodeType) -> list[Any]:
    """What it does, without its name, its docstring or its place in a file."""
    steps: list[tuple[str, Any]] = []
    for step in dis.get_instructions(code):
        if step.argval == "__firstlineno__" and step.opname == "STORE_NAME":
            steps.pop()
        elif step.opcode in dis.hasconst:
            steps.append((step.opname, code.co_consts[step.arg or 0]))
        else:
            steps.append((step.opname, step.argval))
    counts = (code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount)
    return [steps, counts, code.co_varnames, code.co_exceptiontable]


def _library_parts(value: Any) -> tuple[str, Any] | None:
    """For the types whose pickles hold more than their content. Loads no library."""
    match type(value).__module__.partition(".")[0], type(value).__name__:
        case "numpy", "ndarray" if value.dtype.names:  # the bytes between the fields are arbitrary
            return "records", [value.dtype.names, *(value[name] for name in value.dtype.names)]
        case "numpy", "ndarray" if value.dtype.hasobject:
            return "objects", [value.shape, value.ravel().tolist()]
        case "numpy", "ndarray":
            content = hashlib.sha256(value.ravel().view("uint8")).digest()
            return "array", [value.dtype.str, value.shape, content]
        case "pandas", "DataFrame":  # reading one may regroup its columns in memory
            columns = [(str(column.dtype), column.to_numpy()) for _, column in value.items()]
            return "table", [value.columns, value.index, list(value.dtypes), value.attrs, columns]
        case "torch", "TypedStorage":
            return "storage", [value.dtype, value._untyped_storage]
        case "torch", "UntypedStorage":  # its pickle holds its address
            torch = sys.modules["torch"]
            return "storage", [str(value.device), torch.empty(0, dtype=torch.uint8).set_(value.cpu()).numpy()]
        case "numba", "CPUDispatcher":  # its pickle holds a random id
            return "compiled", [value.py_func, value.targetoptions]
    return None
