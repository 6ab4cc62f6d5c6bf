"""An audit hook that appends to a file what this Python process reads and writes.

A record is `KIND SIZE:MTIME PATH` and a zero byte. Each is written at once, so a kill loses none.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False  # `typing` is slow to import
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Mapping
    from typing import Any

VARIABLE = "_BRANCHWORK_TRACE"
READ, MODULE, WRITE, LIST, ABSENT = "r", "m", "w", "l", "a"
ARGUMENT = "n"
"""A file that the command line of a child process names."""
PROGRAM = "x"
"""A child process that does not report."""
NATIVE = "e"
"""Native code outside the standard library, which may open files without Python."""
STANDARD_LIBRARY, LIBRARY_FOLDER = "s", "p"

_ENCODING = sys.getfilesystemencoding()
_HERE = os.path.dirname(os.path.abspath(__file__))
_STANDARD = os.path.dirname(os.__file__) + os.sep
_LISTS_FOR_IMPORTS = ("importlib", "_frozen_importlib", "pkg_resources", "pkgutil")
_QUERIES = {"git", "uname", "ldconfig", "nvidia-smi", "lscpu", "fc-list", "file", "hostname", "sysctl", "ps"}
"""Programs that libraries run to learn about the machine."""
_UNTRACED = {"-I", "-E", "-S"}
_stat, _fstat, _write, _open, _getcwd = (
    os.stat,
    os.fstat,
    os.write,
    os.open,
    os.getcwd,
)  # a program may mock these


def record(kind: str, path: str, status: os.stat_result | None = None) -> bytes:
    stamp = f"{status.st_size}:{status.st_mtime_ns}" if status else ""
    return f"{kind} {stamp} {path}\0".encode(_ENCODING, "surrogateescape")


class _Tracer:
    def __init__(self) -> None:
        self.file: str | None = None
        self.skipped = ""
        self.descriptor, self.inode = -1, -1
        self.seen: set[tuple[str, str]] = set()
        self.is_hooked = False

    def append(self, kind: str, path: str, status: os.stat_result | None = None) -> None:
        self.seen.add((kind, path))
        self.write(record(kind, path, status))

    def write(self, records: bytes) -> None:
        try:
            is_open = _fstat(self.descriptor).st_ino == self.inode  # the program may have closed it
        except OSError:
            is_open = False
        if not is_open:
            self.descriptor = _open(str(self.file), os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
            self.inode = _fstat(self.descriptor).st_ino
        _write(self.descriptor, records)

    def note(self, kind: str, name: Any, if_absent: str | None = None) -> None:
        if isinstance(name, int):
            return
        path = name if type(name) is str else os.fsdecode(name)
        if not path.startswith("/"):
            path = f"{_getcwd()}/{path}"
        if (kind, path) in self.seen or path.startswith(self.skipped) or "/__pycache__/" in path:
            return
        if "-packages/" in path:
            self.note_library_folders()
        elif path.startswith(_STANDARD):
            return
        if kind == WRITE:
            self.append(kind, path)
            return
        try:
            status = _stat(path)
        except OSError:
            if if_absent and (if_absent, path) not in self.seen:
                self.append(if_absent, path)
        else:
            self.append(kind, path, status)

    def note_library_folders(self) -> None:
        for folder in sys.path:
            if str(folder).endswith("-packages") and (LIBRARY_FOLDER, folder) not in self.seen:
                self.append(LIBRARY_FOLDER, folder)


_tracer = _Tracer()


def _on_open(path: Any, mode: str | None, flags: int) -> None:
    access = flags & os.O_ACCMODE
    if access != os.O_WRONLY and not flags & (os.O_TRUNC | os.O_EXCL):
        # `os.open` gives no mode, and its path may be relative to a folder that the event does not name.
        _tracer.note(READ, path, ABSENT if mode else None)
    if access != os.O_RDONLY:
        _tracer.note(WRITE, path)


def _on_exec(code: Any) -> None:
    if not code.co_filename.startswith("<"):
        _tracer.note(MODULE, code.co_filename)


def _on_import(_: str, extension: str | None, *__: object) -> None:
    if extension and ("-packages/" in extension or not extension.startswith(_STANDARD)):
        _on_native_code(extension)


def _on_native_code(file: object) -> None:
    if file and (NATIVE, "") not in _tracer.seen:
        _tracer.append(NATIVE, "")
    if "/" in str(file):
        _tracer.note(MODULE, file)


def _on_listing(path: Any) -> None:
    frame: Any = sys._getframe(2)
    for _ in range(3):
        if frame and frame.f_globals.get("__name__", "").startswith(_LISTS_FOR_IMPORTS):
            return
        frame = frame and frame.f_back
    _tracer.note(LIST, "." if path is None else path)


def _on_change(path: Any, within: int | None) -> None:
    """`within` is the descriptor of the folder that a relative path starts from, as in `shutil.rmtree`."""
    if within is None or within < 0:
        _tracer.note(WRITE, path)


def _on_database(path: Any) -> None:
    name = os.fsdecode(path)
    name = name[len("file:") :].partition("?")[0] if name.startswith("file:") else name
    _tracer.note(READ, name)
    _tracer.note(WRITE, name)


def _on_child(program: Any, arguments: Iterable[Any], folder: Any = None, variables: Any = None) -> None:
    words = [word.strip("'\";") for argument in arguments for word in os.fsdecode(argument).split()][:100]
    name = os.path.basename(os.fsdecode(program))
    if name == "sh" and words[1:2] == ["-c"] and not any(sign in word for word in words for sign in "|&\n"):
        name = os.path.basename("".join(words[2:3]))
    given = os.environ if variables is None else variables
    is_traced = VARIABLE in given and _HERE in given.get("PYTHONPATH", "") and _UNTRACED.isdisjoint(words)
    if name in _QUERIES or (name.startswith("python") and is_traced):
        return
    _tracer.append(PROGRAM, name)
    for word in words:
        path = os.path.join(os.fsdecode(folder or ""), word.rpartition("=")[2])
        if os.path.isfile(path):
            _tracer.note(ARGUMENT, path)


_HANDLERS: dict[str, Callable[..., None]] = {
    "open": _on_open,
    "exec": _on_exec,
    "import": _on_import,
    "ctypes.dlopen": _on_native_code,
    "os.listdir": _on_listing,
    "os.scandir": _on_listing,
    "os.rename": lambda _, target, __, within: _on_change(target, within),
    "os.link": lambda _, target, __, within: _on_change(target, within),
    "os.symlink": lambda _, target, within: _on_change(target, within),
    "os.remove": _on_change,
    "sqlite3.connect": _on_database,
    "subprocess.Popen": _on_child,
    "os.exec": lambda program, arguments, variables: _on_child(program, arguments, None, variables),
    "os.posix_spawn": lambda program, arguments, variables: _on_child(program, arguments, None, variables),
    "os.system": lambda line: _on_child("sh", ["sh", "-c", line]),
}


def _hook(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _HANDLERS and _tracer.file:
        try:
            _HANDLERS[event](*arguments)
        except Exception:  # it would be raised in the user's program
            pass


def variables_for(file: str, current: Mapping[str, str]) -> dict[str, str]:
    """The variables with which every Python process appends to `file`."""
    others = [folder for folder in [current.get("PYTHONPATH")] if folder]
    is_there = _HERE in "".join(others).split(os.pathsep)
    return {VARIABLE: file, "PYTHONPATH": os.pathsep.join(others if is_there else [_HERE, *others])}


def start(file: str, earlier: bytes = b"", skipped: str = "") -> None:
    """Trace this process from now on, but for paths that begin with `skipped`.

    `earlier` holds records of what it has loaded before.
    """
    if not _tracer.is_hooked:
        sys.addaudithook(_hook)
        _tracer.is_hooked = True
    _tracer.skipped = skipped or file
    _tracer.file, _tracer.inode, _tracer.seen = file, -1, set()
    _tracer.write(record(STANDARD_LIBRARY, _STANDARD) + earlier)


def start_from_environment() -> None:
    start(os.environ[VARIABLE])


def stop() -> None:
    _tracer.file = None
