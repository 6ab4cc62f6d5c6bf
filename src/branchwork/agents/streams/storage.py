"""Saving runs to a campaign's store as numbered chunks, and reading them back."""

import hashlib
import logging
import time
from collections.abc import Iterable, Iterator
from datetime import datetime
from uuid import uuid4

from pydantic import ValidationError

from branchwork.agents.streams.beliefs import Beliefs, load_beliefs, save_beliefs
from branchwork.agents.streams.fields import Columns, Row
from branchwork.agents.streams.models import Chunk, RunStop, Stream
from branchwork.agents.streams.run import Run
from branchwork.errors import UserError
from branchwork.store import Store
from branchwork.store.layout import CampaignKeys

logger = logging.getLogger(__name__)


class StreamWriter:
    """Never rewrites a key, and depends on the content of none, so no earlier crash or loss can stop it."""

    def __init__(self, store: Store, campaign: str) -> None:
        self._store, self._root = store, CampaignKeys(campaign).agents
        self._written: dict[str, tuple[int, RunStop | None]] = {}
        self._shared: dict[str, int] = {}
        """For each shared run, how many observations others had stored when this writer joined it."""

    def share(self, run: Run, since: datetime) -> None:
        """Make a new `run` part of the one that all clients of a study have added to since that moment.

        Each client's agent is told the whole ledger, in the same order, so each observation is stored once
        and not once more for every process that asks.
        """
        digest = hashlib.sha256(run.start.agent.encode()).hexdigest()[:8]
        run.start = run.start.replace(id=f"{int(since.timestamp() * 1e6)}000-{digest}")
        names = (key.rpartition("/")[2] for key in self._store.keys(f"{self._root}/{run.start.id}"))
        self._shared[run.start.id] = max((int(name[:8]) for name in names if name[:8].isdecimal()), default=0)

    def is_behind(self, runs: Iterable[Run]) -> bool:
        """Whether `save` would write anything."""
        return any(self._written.get(run.start.id, (0, None)) != (len(run.entries), run.stop) for run in runs)

    def save(self, runs: Iterable[Run]) -> None:
        """Write what is new in each run, as one chunk."""
        for run in runs:
            if not self.is_behind([run]):
                continue
            id, count = run.start.id, self._written.get(run.start.id, (0, None))[0]
            entries, name = run.entries[count:], f"{count:08}"
            if id in self._shared:
                entries = [e for e in entries if e.stream != "tell" or e.data["known"] > self._shared[id]]
                name = f"{run.entries[-1].data['known']:08}-{time.time_ns()}-{uuid4().hex[:8]}"
            chunk = Chunk(start=run.start, entries=entries, stop=run.stop)
            self._store.put(f"{self._root}/{id}/{name}.json", chunk.model_dump_json().encode())
            self._written[id] = len(run.entries), run.stop


def save_answer(store: Store, campaign: str, run: Run) -> None:
    """Save the run of an agent that is built anew, and told everything, for each of its answers.

    Where it agrees with the agent's last run, only its new observations are written, as a part of that run.
    """
    told, last_rows = run.rows("tell"), {entry.stream: entry.data for entry in run.entries}
    earlier = next((b for b in load_beliefs(store, campaign) if b.agent == run.start.agent), None)
    start, stored = run.start, 0
    if earlier and earlier.run and _continues(run, last_rows, earlier):
        start, stored = earlier.run, earlier.rows["tell"]["known"]
    entries = [e for e in run.entries if e.stream != "tell" or e.data["known"] > stored]
    key = f"{CampaignKeys(campaign).agents}/{start.id}/{len(told):08}.json"
    written = store.create(key, Chunk(start=start, entries=entries, stop=run.stop).model_dump_json().encode())
    if written and len(told) > stored and "report" in last_rows:
        save_beliefs(store, campaign, Beliefs(agent=start.agent, rows=last_rows, run=start))


def _continues(run: Run, last_rows: dict[Stream, Row], earlier: Beliefs) -> bool:
    """Whether it was built alike, was told the same, and has documents of the same form."""
    built = {"id", "time"}
    if earlier.run is None or run.start.model_dump(exclude=built) != earlier.run.model_dump(exclude=built):
        return False
    last = earlier.rows["tell"]
    for row in run.rows("tell")[last["known"] - 1 : last["known"]]:
        if any(row.get(name) != last[name] for name in last if name in ("id", "y") or name.startswith("x.")):
            return False
    try:
        for stream in last_rows.keys() & earlier.rows.keys():
            columns = Columns()
            columns.admit(earlier.rows[stream])
            columns.admit(last_rows[stream])
    except UserError:
        return False
    return True


def load_runs(store: Store, campaign: str) -> list[Run]:
    """The runs of all of a campaign's agents, oldest first. A damaged part is left out, with a warning.

    Args:
        store: From `branchwork.store.open_store`.
        campaign: The campaign's name.

    Raises:
        StoreError: The store cannot be read.
    """
    root = CampaignKeys(campaign).agents
    runs: dict[str, Run] = {}
    known: dict[str, int] = {}
    for chunk in _chunks(store, store.keys(root)):
        run = runs.setdefault(chunk.start.id, Run(chunk.start))
        # Two processes that overlap in time may both have saved an observation.
        before = known.get(run.start.id, 0)
        run.entries += [e for e in chunk.entries if e.stream != "tell" or e.data["known"] > before]
        known[run.start.id] = max([before, *(e.data["known"] for e in chunk.entries if e.stream == "tell")])
        run.stop = chunk.stop
    return list(runs.values())


def latest_reports(store: Store, campaign: str) -> dict[str, Row]:
    """What each agent last reported, by the agent's name. The campaign may still be running."""
    if reports := {each.agent: each.rows["report"] for each in load_beliefs(store, campaign)}:
        return reports
    # Format 1 has reports only at the end of a run's streams.
    root = CampaignKeys(campaign).agents
    last_keys = {key.rpartition("/")[0]: key for key in store.keys(root)}
    return {
        chunk.start.agent: entry.data
        for chunk in _chunks(store, last_keys.values())
        for entry in chunk.entries
        if entry.stream == "report"
    }


def _chunks(store: Store, keys: Iterable[str]) -> Iterator[Chunk]:
    for key in keys:
        try:
            yield Chunk.model_validate_json(store.get(key) or b"")
        except ValidationError:
            logger.warning("left out %s/%s, which is damaged or from a newer Branchwork", store.url, key)
