"""Seeing the calls and imports for which Python raises no audit event.

A wrapper takes the place of a function in the module that defines it, as soon as that is loaded, and so is
pickled under the same name. A class stays the same object, with a new `__init__`.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False  # `typing` is slow to import
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any

NATIVE_READERS = {
    "pyarrow.lib": "memory_map input_stream",
    "pyarrow._csv": "read_csv open_csv",
    "pyarrow._json": "read_json open_json",
    "pyarrow.dataset": "dataset",
    "pyarrow.feather": "read_table",
    "pyarrow.ipc": "RecordBatchFileReader RecordBatchStreamReader",
    "pyarrow.orc": "ORCFile",
    "pyarrow.parquet.core": "ParquetFile ParquetDataset",
    "polars.io.csv.functions": "read_csv scan_csv",
    "polars.io.ipc.functions": "read_ipc scan_ipc",
    "polars.io.json.read": "read_json",
    "polars.io.ndjson": "read_ndjson scan_ndjson",
    "polars.io.parquet.functions": "read_parquet scan_parquet",
    "safetensors": "safe_open",
    "h5py._hl.files": "File",
    "cv2": "imread",
    "soundfile": "SoundFile",
    "onnxruntime": "InferenceSession",
    "torch.jit._serialization": "load",
}
"""By module: functions and classes whose first argument is a path, which they open without Python."""

_FILE_LOADERS = ("SourceFileLoader", "SourcelessFileLoader", "ExtensionFileLoader")
is_compiling: Callable[[], bool] = bool
"""Whether `torch.compile` is following the call, which it could not do into a listener."""


class _Builtin:
    """Like a function written in C, it does not become a method when it is put in a class."""

    def __init__(self, call: Callable[..., Any]) -> None:
        self._call = call

    def __call__(self, /, *arguments: Any, **named: Any) -> Any:
        return self._call(*arguments, **named)

    def __reduce__(self) -> str:
        return str(vars(self)["__name__"])


def _wrap(module: Any, name: str, listener: Callable[..., None]) -> None:
    """`name` is that of a function, a class, or a method with its class. The listener is called first."""
    qualified, (holder, _, name) = name, name.rpartition(".")
    owner = getattr(module, holder) if holder else module
    original, skipped = getattr(owner, name), 0
    if isinstance(original, type):
        owner, name, original, skipped = original, "__init__", original.__init__, 1  # type: ignore[misc]
        qualified += ".__init__"
    takes_nothing = original is object.__init__

    def call(*arguments: Any, **named: Any) -> Any:
        if not is_compiling():
            try:
                listener(arguments[skipped:], named)
            except Exception:  # it would be raised in the user's program
                pass
        return None if takes_nothing else original(*arguments, **named)

    wrapper: Any = call if hasattr(type(original), "__get__") else _Builtin(call)
    vars(wrapper).update(getattr(original, "__dict__", {}), __wrapped__=original)
    for attribute in ("__name__", "__doc__", "__annotations__"):
        if hasattr(original, attribute):
            setattr(wrapper, attribute, getattr(original, attribute))
    wrapper.__module__, wrapper.__qualname__ = module.__name__, qualified
    setattr(owner, name, wrapper)


class Finder:
    """The first of `sys.meta_path`. It leaves the finding to the others."""

    def __init__(
        self,
        listeners: Mapping[str, Mapping[str, Callable[..., None]]],
        on_search: Callable[[str, Any], None],
    ) -> None:
        """`listeners` go by module and name. `on_search` is given each top-level module's name and spec."""
        self._listeners, self._on_search = {"torch.compiler": {}, **listeners}, on_search
        self._searching: set[str] = set()
        for name in self._listeners.keys() & sys.modules.keys():
            self._wrap_all(name, sys.modules[name])

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if (path is not None and name not in self._listeners) or name in self._searching:
            return None
        spec = None
        self._searching.add(name)  # another finder may ask all the others too
        try:
            for finder in sys.meta_path[sys.meta_path.index(self) + 1 :] if self in sys.meta_path else ():
                if not hasattr(finder, "find_spec"):
                    return None
                if (spec := finder.find_spec(name, path, target)) is not None:
                    break
        finally:
            self._searching.discard(name)
        if path is None:
            self._on_search(name, spec)
        if spec and name in self._listeners and type(spec.loader).__name__ in _FILE_LOADERS:
            self._wrap_once_loaded(name, spec.loader)
        return spec

    def _wrap_once_loaded(self, name: str, loader: Any) -> None:
        load = loader.exec_module

        def exec_module(module: Any) -> None:
            vars(loader).pop("exec_module", None)
            load(module)
            self._wrap_all(name, module)

        loader.exec_module = exec_module

    def _wrap_all(self, name: str, module: Any) -> None:
        global is_compiling
        if name == "torch.compiler":
            is_compiling = getattr(module, "is_dynamo_compiling", bool)
        for function, listener in self._listeners[name].items():
            try:
                _wrap(module, function, listener)
            except Exception:  # this release lacks it, or its class cannot be changed
                pass
