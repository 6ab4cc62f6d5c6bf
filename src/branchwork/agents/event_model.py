"""A run as the documents of bluesky's event model."""

import re
from collections.abc import Iterable, Iterator
from typing import Any
from uuid import NAMESPACE_OID, uuid5

from branchwork.agents.fields import Columns, Form
from branchwork.agents.streams import STREAMS, Entry, Run, Stream

Named = tuple[str, dict[str, Any]]


def documents_of(run: Run) -> Iterator[Named]:
    """Exporting twice gives the same uids."""
    start = {"uid": _uid(run), "time": run.start.time, "agent": run.start.agent, "goal": run.start.goal}
    # A parameter's name may hold a dot, which no key of a start document may.
    yield "start", start | {"seed": run.start.seed, "space": run.start.model_dump_json(include={"space"})}
    keys: dict[Stream, dict[str, str]] = {}
    for stream in STREAMS:
        if entries := [entry for entry in run.entries if entry.stream == stream]:
            keys[stream] = _legal_keys(entries[0].data)
            yield "descriptor", _descriptor(run, entries, keys[stream])
    counts = dict.fromkeys(keys, 0)
    for entry in run.entries:
        counts[entry.stream] += 1
        yield "event", _event(run, entry, counts[entry.stream], keys[entry.stream])
    yield "stop", _stop(run) | {"num_events": counts}


def _descriptor(run: Run, entries: list[Entry], keys: dict[str, str]) -> dict[str, Any]:
    columns = Columns()
    for entry in entries:
        columns.admit(entry.data)
    return {
        "uid": _uid(run, entries[0].stream),
        "run_start": _uid(run),
        "time": entries[0].time,
        "name": entries[0].stream,
        "data_keys": {keys[name]: _data_key(name, form) for name, form in columns.forms.items()},
    }


def _data_key(name: str, form: Form | None) -> dict[str, Any]:
    kind, shape = form or (None, ())
    return {"source": name, "dtype": "array" if shape else kind or "number", "shape": list(shape)}


def _event(run: Run, entry: Entry, number: int, keys: dict[str, str]) -> dict[str, Any]:
    return {
        "uid": _uid(run, entry.stream, str(number)),
        "descriptor": _uid(run, entry.stream),
        "seq_num": number,
        "time": entry.time,
        "data": {keys[name]: value for name, value in entry.data.items()},
        "timestamps": dict.fromkeys(keys.values(), entry.time),
    }


def _stop(run: Run) -> dict[str, Any]:
    return {
        "uid": _uid(run, "stop"),
        "run_start": _uid(run),
        "time": run.stop.time if run.stop else max((e.time for e in run.entries), default=run.start.time),
        "exit_status": "success" if run.stop else "abort",
        "reason": run.stop.reason if run.stop else "the run was interrupted, or still goes on",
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


def _uid(run: Run, *parts: str) -> str:
    return str(uuid5(NAMESPACE_OID, "/".join([run.start.id, *parts])))
