"""Reading the learning curves of many experiments."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from typing import Any

from branchwork.ledger.events import Recorded
from branchwork.ledger.experiments import NOT_IN_A_ROW
from branchwork.ledger.history import History
from branchwork.ledger.runs import files_of
from branchwork.store import Store
from branchwork.store.progress import Curves, experiment_curves
from branchwork.store.requests import is_remote

_AT_ONCE = 16


def curves_of(store: Store, history: History, ids: Iterable[str]) -> Iterator[tuple[str, Curves]]:
    """Each id with its curves, in order, and only a few of them in memory.

    An experiment's are those of the run that stands for it, which after a change is not the first.
    """
    load, rest = partial(experiment_curves, store, history.campaign.name), iter(ids)
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        fetch = pool.map if is_remote(store) else map
        while batch := list(islice(rest, _AT_ONCE)):
            yield from zip(batch, fetch(load, [files_of(history, id) for id in batch]), strict=True)


def latest_values(curves: Curves) -> dict[str, float]:
    """The last value of each curve, unless that is not a finite number."""
    last = {name: next(reversed(curve.values()), None) for name, curve in curves.items()}
    return {name: value for name, value in last.items() if value is not None}


def ledger_rows(store: Store, history: History, *, running: bool = False) -> Iterator[dict[str, Any]]:
    """The lines of `branchwork ledger --json`, and with `running` one for each experiment in flight."""
    for id, curves in curves_of(store, history, [*history.records, *(history.unfinished if running else ())]):
        if recorded := history.records.get(id):
            row = recorded.row()
        else:
            proposal = history.proposal(id).model_dump(mode="json", exclude={"kind", "token", "repeat"})
            blank = Recorded(id=id, status="failed").model_dump(mode="json", exclude=NOT_IN_A_ROW)
            row = blank | proposal | {"status": "running", "metrics": latest_values(curves), "runs": []}
        yield row | {"curves": {name: list(curve.items()) for name, curve in curves.items()}}


def in_order_of_interest(history: History, names: Iterable[str]) -> list[str]:
    """Metric names, each once. Those that the campaign file mentions come first."""
    campaign = history.campaign
    mentioned = [
        campaign.workload.options.get("metric"),
        campaign.stopping and campaign.stopping.metric,
        *campaign.objectives,
        *campaign.constraints,
    ]
    return sorted(dict.fromkeys(names), key=lambda name: [*mentioned, name].index(name))
