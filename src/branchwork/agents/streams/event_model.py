"""A run as the documents of bluesky's event model."""

import re
from collections.abc import Iterable, Iterator
from typing import Any
from uuid import NAMESPACE_OID, uuid5

from branchwork.agents.streams.fields import Columns, Form
from branchwork.agents.streams.models import STREAMS, RunStart, RunStop, Stream, TimedRow

Named = tuple[str, dict[str, Any]]


def documents_of(start: RunStart, rows: list[TimedRow], stop: RunStop | None) -> Iterator[Named]:
    """The named documents of the run that has these parts. Exporting twice gives the same uids."""
    about = {"uid": _uid(start), **start.model_dump(include={"time", "agent", "goal", "seed"})}
    # A parameter's name may hold a dot, which no key of a start document may.
    yield "start", about | {"space": start.model_dump_json(include={"space"})}
    keys: dict[Stream, dict[str, str]] = {}
    for stream in STREAMS:
        if entries := [entry for entry in rows if entry.stream == stream]:
            keys[stream] = _legal_keys(entries[0].data)
            yield "descriptor", _descriptor(start, entries, keys[stream])
    counts = dict.fromkeys(keys, 0)
    for entry in rows:
        counts[entry.stream] += 1
        yield "event", _event(start, entry, counts[entry.stream], keys[entry.stream])
    yield "stop", _stop(start, rows, stop) | {"num_events": counts}


def _descriptor(start: RunStart, entries: list[TimedRow], keys: dict[str, str]) -> dict[str, Any]:
    columns = Columns()
    for entry in entries:
        columns.admit(entry.data)
    return {
        "uid": _uid(start, entries[0].stream),
        "run_start": _uid(start),
        "time": entries[0].time,
        "name": entries[0].stream,
        "data_keys": {keys[name]: _data_key(name, form) for name, form in columns.forms.items()},
    }


def _data_key(name: str, form: Form | None) -> dict[str, Any]:
    kind, shape = form or (None, ())
    return {"source": name, "dtype": "array" if shape else kind or "number", "shape": list(shape)}


def _event(start: RunStart, entry: TimedRow, number: int, keys: dict[str, str]) -> dict[str, Any]:
    return {
        "uid": _uid(start, entry.stream, str(number)),
        "descriptor": _uid(start, entry.stream),
        "seq_num": number,
        "time": entry.time,
        "data": {keys[name]: value for name, value in entry.data.items()},
        "timestamps": dict.fromkeys(keys.values(), entry.time),
    }


def _stop(start: RunStart, rows: list[TimedRow], stop: RunStop | None) -> dict[str, Any]:
    return {
        "uid": _uid(start, "stop"),
        "run_start": _uid(start),
        "time": stop.time if stop else max((e.time for e in rows), default=start.time),
        "exit_status": "success" if stop else "abort",
        "reason": stop.reason if stop else "the run was interrupted, or still goes on",
    }


def _legal_keys(names: Iterable[str]) -> dict[str, str]:
    """The event model allows no `.` or `/` in a key. A data key's `source` keeps the field's own name."""
    keys: dict[str, str] = {}
    for name in names:
        key = re.sub("[./]", "_", name)
        while not key or key in keys.values():
            key += "_"
        keys[name] = key
    return keys


def _uid(start: RunStart, *parts: str) -> str:
    return str(uuid5(NAMESPACE_OID, "/".join([start.id, *parts])))
