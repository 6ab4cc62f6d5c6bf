"""Which of a stage's libraries the fork server may import ahead of later stages, without changing a result.

A library can read variables, `sys.path` or another library's settings as it loads, and can change other
libraries. So it is loaded ahead only if the user's code imports it before doing anything else, or if another
library imports it and the user's code has no way to change variables or `sys.path` first.
"""

import dis
import json
import sys
import sysconfig
import time
import traceback
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, FrameType
from typing import NamedTuple

CHANGING_NAMES = frozenset(
    {"environ", "environb", "putenv", "unsetenv", "load_dotenv", "chdir", "addsitedir"}
    | {"import_module", "__import__", "exec", "run_path", "run_module"}
)
"""Names by which code changes what a library finds as it loads, or runs other code that may."""
_CHANGING_EVENTS = frozenset({"os.putenv", "os.unsetenv", "os.chdir"})
_ACTIONS = ("CALL", "STORE_ATTR", "STORE_SUBSCR")
_BRANCHES = ("JUMP", "POP_JUMP", "FOR_ITER")
_NEVER_PRELOADED = ("__main__", "__mp_main__", "ray", "prefect")
_ALWAYS_LIBRARIES = (sysconfig.get_path("stdlib"), str(Path(__file__).parents[1]))


class _Import(NamedTuple):
    name: str
    is_early: bool
    """Whether it came before anything that the user's code did to affect it, as far as was seen."""
    is_always_early: bool
    """Whether that holds whatever the params are."""


class ImportWatcher:
    """Watches the imports of this process, from its creation on."""

    def __init__(self, package: str) -> None:
        """The top-level `package` counts as the user's even if installed."""
        self._package, self._began, self._path = package, time.time(), list(sys.path)
        self._libraries = (*(each for each in sys.path if each.endswith("-packages")), *_ALWAYS_LIBRARIES)
        self._usual_path = {*sys.path, str(Path.cwd())}
        self._imports: list[_Import] = []
        self._has_params = self._changed = False
        sys.meta_path.insert(0, self)
        sys.addaudithook(self._notice_changes)

    def params_given(self) -> None:
        """From now on, what the user's code does can differ from one stage to the next."""
        self._has_params = True

    def find_spec(self, name: str, *_where: object) -> None:
        """Called by Python for each new import. It finds nothing, so the usual finders go on."""
        frames, _ = self._stack()
        own = [frame for frame in frames if self._is_own_frame(frame)]
        is_direct = bool(own) and all(map(_is_importing, frames[frames.index(own[-1]) + 1 :]))
        is_early = not self._changed and (not is_direct or self._only_imported(own))
        is_fixed = not self._has_params and self._usual_path.issuperset(sys.path)
        if is_fixed:
            self._path = list(sys.path)
        self._imports.append(_Import(name, is_early, is_fixed))

    def write(self, file: Path, sent: Iterable[CodeType] = ()) -> None:
        """Write the arguments of `ForkServer.preload` as JSON, unless the stage has imported nothing.

        `sent` is the user's code that came from no module. It is read only if it is needed.
        """
        files = [(each, path) for each in list(self._imports) if (path := _file_of(each.name))]
        own = {each.name: path for each, path in files if self._is_own(each.name, path)}
        if not files or any(map(self._was_edited, own.values())):
            return
        may_change = cache(lambda: any(map(self._may_change, _nested_code([*sent, *_code_of(own)]))))
        modules = []
        for each, _ in files:
            if each.name in own or each.name.partition(".")[0] in _NEVER_PRELOADED:
                continue
            if not each.is_early or (not each.is_always_early and may_change()):
                break  # a later library may import this one
            modules.append(each.name)
        file.write_text(json.dumps({"modules": modules, "path": self._path, "own": own}))

    def _notice_changes(self, event: str, _: object) -> None:
        if event in _CHANGING_EVENTS:
            frames, nested = self._stack()
            self._changed |= not nested and any(map(self._is_own_frame, frames))

    def _stack(self) -> tuple[list[FrameType], bool]:
        """The callers, outermost first, up to any library that is being imported, and whether one is."""
        frames = [frame for frame, _ in traceback.walk_stack(sys._getframe(2))][::-1]
        for depth, frame in enumerate(frames):
            is_module = frame.f_code.co_name == "<module>" and frame.f_globals.get("__name__") != "__main__"
            if is_module and not self._is_own_frame(frame):
                return frames[:depth], True
        return frames, False

    def _only_imported(self, frames: list[FrameType]) -> bool:
        """Whether these frames came straight to an import statement."""
        ruled_out = _ACTIONS + _BRANCHES if self._has_params else _ACTIONS
        steps = [_steps_up_to(frame.f_code, frame.f_lasti) for frame in frames]
        acted = any(step.startswith(ruled_out) for each in steps for step in each[:-1])
        return not acted and (not self._has_params or steps[-1][-1].startswith("IMPORT"))

    def _may_change(self, code: CodeType) -> bool:
        """A function that imports one of the user's modules may, since that module may not have been seen."""
        if CHANGING_NAMES.intersection(code.co_names) or {"sys", "path"}.issubset(code.co_names):
            return True
        if code.co_name == "<module>":
            return False
        names = (step.argval for step in dis.get_instructions(code) if step.opname == "IMPORT_NAME")
        return not all(self._is_library(name.partition(".")[0]) for name in names)

    def _is_library(self, package: str) -> bool:
        if package in sys.stdlib_module_names:
            return True
        with suppress(ImportError, ValueError):
            if spec := find_spec(package):
                folder = next(iter(spec.submodule_search_locations or ()), "")
                return not self._is_own(package, spec.origin or folder)
        return False

    def _is_own(self, module: str, file: str) -> bool:
        return module.partition(".")[0] == self._package or not file.startswith((*self._libraries, "<frozen"))

    def _is_own_frame(self, frame: FrameType) -> bool:
        file = frame.f_globals.get("__file__") or frame.f_code.co_filename
        return self._is_own(str(frame.f_globals.get("__name__")), str(file))

    def _was_edited(self, file: str) -> bool:
        try:
            return Path(file).stat().st_mtime > self._began
        except OSError:
            return False


def _file_of(module: str) -> str | None:
    file = getattr(sys.modules.get(module), "__dict__", {}).get("__file__")
    return file if isinstance(file, str) and file.startswith("/") else None


def _is_importing(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith(("importlib", "_frozen_importlib"))


@cache
def _steps_up_to(code: CodeType, offset: int) -> list[str]:
    return [step.opname for step in dis.get_instructions(code) if step.offset <= offset]


def _code_of(modules: Iterable[str]) -> Iterator[CodeType]:
    for name in modules:
        with suppress(AttributeError, ImportError, OSError, SyntaxError):
            if code := sys.modules[name].__loader__.get_code(name):  # type: ignore[union-attr]
                yield code


def _nested_code(values: Iterable[object]) -> Iterator[CodeType]:
    for value in values:
        if isinstance(value, CodeType):
            yield value
            yield from _nested_code(value.co_consts)
