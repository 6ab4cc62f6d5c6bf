"""From all that was seen of one stage to its `Reads`."""

import os
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from branchwork.reads.copies import Copy
from branchwork.reads.fingerprints import ABSENT, CONTENT, EDITED, NAMES, library_now, of_file, scan
from branchwork.reads.groups import by_folder_and_suffix, folder_of, group
from branchwork.reads.keys import Keys
from branchwork.reads.libraries import import_name, installed_in, split_library
from branchwork.reads.model import Reads
from branchwork.reads.places import (
    OWN_FILES,
    is_config,
    is_environment,
    is_for_people,
    is_source,
    is_written_natively,
    suffix_of,
)
from branchwork.reads.startup import _branchwork_tracer as tracer
from branchwork.reads.trace import Trace, stamp_of
from branchwork.reads.watch import Opens

_AT_THE_START = ""
"""In place of the size and time at which a file was read, where those are not known."""

_changed_before: dict[str, int] = {}
"""When a stage of this process last ended that had seen a file change, with no sign of who changed it."""


@dataclass
class Seen:
    """All that is known of a stage that has ended."""

    began_ns: int
    trace: Trace
    named: Sequence[str] = ()
    """Words of its command line, options and params, any of which may be a path."""
    opens: Opens = field(default_factory=Opens)
    copy: Copy | None = None
    in_a_bundle: bool = False
    """Whether its folder is a copy that was sent to this machine, whose files have other times."""
    is_python: bool = True
    """Whether the program that was started is Python."""


def measure(seen: Seen, keys: Keys) -> Reads:
    """The fingerprints of what the stage has read. `keys` says where it ran."""
    return _Measurement(seen, keys).reads()


class _Measurement:
    def __init__(self, seen: Seen, keys: Keys) -> None:
        self._seen, self._keys, trace = seen, keys, seen.trace
        self._ran_other_programs = bool(
            not seen.is_python or trace[tracer.PROGRAM] or not trace[tracer.STANDARD_LIBRARY]
        )
        self._ended_ns = time.time_ns()
        self._files: dict[str, str] = {}
        self._outputs: set[str] = set()
        self._libraries: dict[str, str] = {}
        """The folder of each."""
        self._read: dict[str, str] = {}
        """The stamp at which each file was first read."""
        self._written = set(self._keys_of(trace[tracer.WRITE]))
        self._changed = self._written | set(
            seen.copy.changed if seen.copy else self._keys_of(seen.opens.written)
        )
        self._listed = {keys.folder_key(path) for path in trace[tracer.LIST]}

    def reads(self) -> Reads:
        self._gather_traced()
        self._gather_untraced()
        whole = tuple(self._count_named())
        self._read = {key: stamp for key, stamp in self._read.items() if not _is_within(key, whole)}
        data = by_folder_and_suffix(self._read.keys() - self._written)
        self._count_listings(data)
        for key, members in group(data, self._may_group).items():
            if self._count_group(key):
                for member in members:
                    del self._read[member]
        for key, stamp in self._read.items():
            self._count_file(key, stamp)
        self._count_absent()
        used = set(self._libraries.values())
        order = [*map(os.path.realpath, self._seen.trace[tracer.LIBRARY_FOLDER]), *sorted(used)]
        folders = tuple(dict.fromkeys(folder for folder in order if folder in used))
        return Reads(
            files={key: value for key, value in sorted(self._files.items()) if _can_be_stored(key)},
            libraries={name: library_now(name, folders) for name in sorted(self._libraries)},
            library_folders=folders,
            outputs=tuple(sorted(filter(_can_be_stored, self._outputs))),
        )

    def _keys_of(self, paths: Iterable[str]) -> Iterable[str]:
        return filter(None, map(self._keys.key, paths))

    def _gather_traced(self) -> None:
        places: dict[tuple[str, str], bool] = {}
        for kind in (tracer.READ, tracer.MODULE, tracer.ARGUMENT):
            for path, stamp in self._seen.trace[kind].items():
                if place := split_library(path):
                    if place not in places:
                        places[place] = self._count_library(*place)
                    if places[place]:
                        continue
                if key := self._keys.key(path, is_code=kind == tracer.MODULE):
                    is_output = kind == tracer.ARGUMENT and self._has_changed(key)
                    if not is_output:
                        self._read.setdefault(key, stamp)

    def _count_library(self, folder: str, entry: str) -> bool:
        """False for an entry that no installer has put there, whose files count like any other."""
        folder, name = os.path.realpath(folder), import_name(entry)
        if entry.endswith(("-info", ".pth", ".egg-link")) or f"{folder}/{entry}/" == OWN_FILES:
            return True
        if name not in installed_in(folder):
            return False
        self._libraries.setdefault(name, folder)
        return True

    def _gather_untraced(self) -> None:
        """What other programs and native libraries have read."""
        seen, keys, listed = self._seen, self._keys, list[str]()
        with_code = {folder_of(key) for key in self._read if key.endswith(".py")}
        if copy := seen.copy:
            for name in copy.accessed or ():
                if name not in copy.stamps:
                    listed += [f"{copy.folder}/{name}"]
                elif name not in self._written and keys.key(f"{copy.folder}/{name}"):
                    self._read.setdefault(name, copy.stamps[name])
        else:
            opened, listed = set(map(_source_of, seen.opens.read)), list(seen.opens.listed)
            if not seen.opens.is_complete and self._ran_other_programs:
                everything = scan(f"{keys.folder}/")
                opened |= {everything.top + name for name in everything.files if is_source(name)}
            for key in self._keys_of(opened):
                # Where only Python ran, it was someone else who opened any other kind, such as an editor.
                may_be_data = not (is_source(key) or is_config(key) or is_for_people(key))
                if (may_be_data or self._ran_other_programs) and not os.path.basename(key).startswith("."):
                    self._read.setdefault(key, _AT_THE_START)
        self._listed |= set(map(keys.folder_key, listed)) - with_code

    def _count_named(self) -> Iterable[str]:
        """Yields the key of each folder that counts as a whole."""
        keys = self._keys
        for word in dict.fromkeys([*keys.inputs, *self._seen.named]):
            path = os.path.normpath(os.path.join(keys.folder, os.path.expanduser(word)))
            key = word if word in keys.inputs else keys.key(path)
            if not key or split_library(path) or is_environment(keys.path(keys.input_of(key) or key)):
                continue
            if os.path.isfile(keys.path(key)):
                if keys.input_of(key) or not (key in self._changed or self._has_changed(key)):
                    self._read.setdefault(key, _AT_THE_START)
                elif key not in self._read and (is_source(key) or not self._may_be_its_own([key])):
                    self._read[key] = _AT_THE_START
                elif key not in self._read:
                    self._outputs.add(key)
            elif os.path.isdir(keys.path(key)) and not keys.is_too_wide(key):
                if word not in keys.inputs and keys.folder_key(path) is None:
                    continue
                if any(name.startswith(f"{key}/") for name in self._written) or (
                    self._is_copied(key) and any(name.startswith(f"{key}/") for name in self._changed)
                ):
                    self._outputs.add(f"{key}/")
                elif self._count_group(f"{key}/", may_be_output=not keys.input_of(key)):
                    yield f"{key}/"

    def _count_group(self, key: str, *, may_be_output: bool = False) -> bool:
        """False if the stage has written to it, so that its files must count one by one."""
        found = scan(self._keys.path(key))
        if self._is_copied(key):
            self._files[key] = found.fingerprint(CONTENT)
            return True
        changed = [name for name, status in found.files.items() if self._is_new(status)]
        if not changed:
            self._files[key] = found.fingerprint()
        elif self._may_be_its_own(changed) and (may_be_output or self._changes_again(key)):
            self._outputs.add(key)
            return False
        else:
            self._files[key] = EDITED
        return True

    def _may_group(self, folder: str, suffix: str, deep: bool) -> bool:
        if deep and self._keys.is_too_wide(folder):
            return False
        alike = (key for key in self._changed if suffix_of(key) == suffix)
        return not any(key.startswith(folder) if deep else folder_of(key) == folder for key in alike)

    def _count_listings(self, data: dict[tuple[str, str], list[str]]) -> None:
        """A listed folder counts by the names that are like those which the stage went on to read in it."""
        changed: dict[str, set[str]] = defaultdict(set)
        for key in self._changed:
            changed[folder_of(key)].add(suffix_of(key))
        above_changed = set(map(folder_of, changed))
        patterns = set()
        for folder, suffix in data:
            if folder in self._listed and suffix not in changed.get(folder, ()):
                patterns.add(f"{folder}*{suffix}")
            above = folder_of(folder)
            if above in self._listed and above not in above_changed and not self._keys.is_too_wide(above):
                patterns.add(f"{above}*/")
        for key in patterns:
            found = scan(self._keys.path(key))
            if self._is_copied(key) or not any(map(self._is_new, found.files.values())):
                self._files[key] = found.fingerprint(NAMES)
            elif not self._may_be_its_own(found.files):
                self._files[key] = EDITED

    def _count_file(self, key: str, stamp: str) -> None:
        path = self._keys.path(key)
        try:
            status = os.stat(path)
        except OSError:
            status = None
        if status and not os.path.isfile(path):
            return
        if (copy := self._seen.copy) and key in copy.stamps and stamp in (_AT_THE_START, copy.stamps[key]):
            is_as_copied = status and stamp_of(status) == copy.stamps[key]
            self._files[key] = of_file(path, CONTENT) if is_as_copied else EDITED
        elif self._is_copied(key):
            # The original, if it was read by its own path. Anything else in the copy is the stage's own work.
            if status and not self._is_new(status) and stamp in (_AT_THE_START, stamp_of(status)):
                self._files[key] = of_file(path, CONTENT)
        elif status and not self._is_new(status) and stamp in (_AT_THE_START, stamp_of(status)):
            self._files[key] = of_file(path)
        else:
            self._count_changed(key, stamp, status)

    def _count_changed(self, key: str, stamp: str, status: os.stat_result | None) -> None:
        """A file that has changed since the stage began: by the stage itself, or by someone else."""
        was_new = stamp != _AT_THE_START and int(stamp.partition(":")[2]) > self._seen.began_ns
        if key in self._written:
            if status:
                self._outputs.add(key)
        elif not status:
            if stamp != _AT_THE_START and not was_new:
                self._files[key] = EDITED
        elif was_new and self._may_be_its_own([key]):
            return
        elif stamp == stamp_of(status):
            self._files[key] = of_file(self._keys.path(key))
        elif self._may_be_its_own([key]) and not is_config(key) and self._changes_again(key):
            self._outputs.add(key)
        else:
            self._files[key] = EDITED

    def _count_absent(self) -> None:
        for key in self._keys_of(self._seen.trace[tracer.ABSENT]):
            if key.startswith("/") or key in self._read or key in self._changed:
                continue
            if not os.path.exists(self._keys.path(key)) or not self._may_be_its_own([key]):
                self._files[key] = ABSENT

    def _is_copied(self, key: str) -> bool:
        """Whether the stage saw a copy of the file, and not the file itself."""
        in_a_copy = self._seen.in_a_bundle or self._seen.copy is not None
        return in_a_copy and not key.startswith("/") and not self._keys.input_of(key)

    def _is_new(self, status: os.stat_result) -> bool:
        return self._seen.began_ns < status.st_ctime_ns <= time.time_ns()

    def _has_changed(self, key: str) -> bool:
        with suppress(OSError):
            return self._is_new(os.stat(self._keys.path(key)))
        return True

    def _may_be_its_own(self, changed: Iterable[str]) -> bool:
        """Whether the stage may have changed one of these files without Python's reporting it."""
        return any(
            is_written_natively(name) or (self._ran_other_programs and not is_source(name))
            for name in changed
        )

    def _changes_again(self, key: str) -> bool:
        """Whether it also changed during a stage that ended before this one began, as a shared log does."""
        return _changed_before.setdefault(self._keys.path(key), self._ended_ns) < self._seen.began_ns


def _is_within(key: str, folders: tuple[str, ...]) -> bool:
    """Hidden files are no part of a folder's fingerprint."""
    return key.startswith(folders) and any(
        key.startswith(folder) and "/." not in key[len(folder) - 1 :] for folder in folders
    )


def _source_of(path: str) -> str:
    """A Python that is not traced opens only the compiled form of a module."""
    folder, cache, name = path.rpartition("/__pycache__/")
    return f"{folder}/{name.partition('.')[0]}.py" if cache else path


def _can_be_stored(key: str) -> bool:
    """JSON cannot hold a name that is not valid UTF-8."""
    return key.isascii() or not any("\ud800" <= character <= "\udfff" for character in key)
