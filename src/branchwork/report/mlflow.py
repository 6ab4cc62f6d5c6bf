"""A campaign as an MLflow experiment, with one run for each recorded experiment."""

import fcntl
import json
import math
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import gettempdir
from typing import TYPE_CHECKING, NamedTuple

from branchwork.errors import BranchworkError, UserError
from branchwork.extras import require_extra
from branchwork.ledger.events import Entry, Proposed, Recorded
from branchwork.ledger.experiments import Experiment
from branchwork.ledger.history import History
from branchwork.ledger.log import Ledger
from branchwork.report.caveats import caveats_of
from branchwork.report.curves import curves_of
from branchwork.store import Store
from branchwork.store.progress import Curves

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

_SETTINGS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",  # the default waits minutes for a server that is not there
}
_LONGEST_NAME, _LONGEST_VALUE = 240, 6000
_ENDINGS = {"failed": "FAILED", "stopped": "KILLED"}
_ID, _BEGAN, _WINNER = "branchwork.id", "branchwork.began", "branchwork.winner"
_CAVEATS, _STATUS = "branchwork.caveats", "branchwork.status"


class Exported(NamedTuple):
    """How many runs an export wrote, and how many it found there already."""

    written: int
    present: int


class _TimedHistory(History):
    """Also keeps when things happened, in the milliseconds that MLflow counts in."""

    def __init__(self) -> None:
        super().__init__()
        self.began = ""
        self.times: dict[tuple[str, str], int] = {}

    def apply(self, entry: Entry) -> None:
        super().apply(entry)
        self.began = self.began or entry.time.isoformat()
        if isinstance(entry.event, Proposed | Recorded):
            self.times[entry.event.id, entry.event.kind] = round(1000 * entry.time.timestamp())


def export_to_mlflow(store: Store, name: str, uri: str) -> Exported:
    """Write the runs that MLflow does not have yet, and mark the winner."""
    require_extra("mlflow")
    if not uri.strip():
        raise UserError("give MLflow's tracking URI, such as http://localhost:5000 or sqlite:///mlflow.db")
    ledger = Ledger(store, name)
    ledger.history = history = _TimedHistory()
    if not ledger.read(packed=True).history.exists:
        Ledger.of(store, name)  # says why not
    for variable, value in _SETTINGS.items():
        os.environ.setdefault(variable, value)
    from mlflow import MlflowClient
    from mlflow.exceptions import MlflowException
    from sqlalchemy.exc import SQLAlchemyError

    try:
        with _one_at_a_time(history.campaign.name):
            return _export(MlflowClient(uri), store, history)
    except (MlflowException, SQLAlchemyError) as error:
        cause = re.sub(r"//[^/\s]*@", "//", " ".join(str(error).split()))  # a URI may hold a password
        raise BranchworkError(f"the export to MLflow failed, and can be run again: {cause:.600}") from None


@contextmanager
def _one_at_a_time(name: str) -> Iterator[None]:
    """Wait for this user's other exports of `name` here. MLflow cannot create a run only if it is absent."""
    with Path(gettempdir(), f"branchwork-mlflow-{os.getuid()}-{name}.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _export(client: "MlflowClient", store: Store, history: _TimedHistory) -> Exported:
    name = history.campaign.name
    found = client.get_experiment_by_name(name)
    if found and found.lifecycle_stage == "deleted":
        raise UserError(
            f"MLflow has a deleted experiment {name!r}; restore it, or remove it with `mlflow gc`"
        )
    experiment_id = found.experiment_id if found else client.create_experiment(name)
    runs: dict[str, Run] = {}
    for run in list(_earlier_runs(client, experiment_id, history.began)):
        if run.info.status == "RUNNING":  # an export was cut off while it wrote this one
            client.delete_run(run.info.run_id)
        else:
            runs[run.data.tags[_ID]] = run
    missing = [id for id in history.records if id not in runs]
    for id, curves in curves_of(store, history, missing):
        runs[id] = _write(client, experiment_id, history, history.records[id], curves)
    for id, experiment in history.records.items():  # a pending one may have got its verdict since
        if runs[id].data.tags.get(_STATUS) != experiment.result.status:
            client.set_tag(runs[id].info.run_id, _STATUS, experiment.result.status, synchronous=True)
    _mark_winner(client, history, runs)
    return Exported(len(missing), len(runs) - len(missing))


def _earlier_runs(client: "MlflowClient", experiment_id: str, began: str) -> Iterator["Run"]:
    """The time of the first entry tells this campaign from another that had its name."""
    token = None
    while True:
        page = client.search_runs([experiment_id], f"tags.`{_BEGAN}` = '{began}'", page_token=token)
        yield from page
        if not (token := page.token):
            return


def _write(
    client: "MlflowClient", experiment_id: str, history: _TimedHistory, experiment: Experiment, curves: Curves
) -> "Run":
    from mlflow.entities import Metric, Param

    proposal, result = experiment.proposal, experiment.result
    started, ended = (history.times[experiment.id, kind] for kind in ("proposed", "recorded"))
    facts = {
        "status": result.status,
        "trace": proposal.trace,
        "parents": " ".join(proposal.parents),
        "seed": proposal.seed,
        "source": proposal.source,
        "code": experiment.code,
        "rerun_of": proposal.rerun_of,
        "error": result.error,
    }
    tags = {f"branchwork.{key}": _text(value) for key, value in facts.items() if value not in (None, "")}
    run = client.create_run(
        experiment_id, started, tags | {_ID: experiment.id, _BEGAN: history.began}, run_name=experiment.id
    )
    keys = _allowed(proposal.params)
    params = [Param(keys[name], _text(value)) for name, value in proposal.params.items()]
    metrics = [Metric(key, value, ended + late, step) for key, value, step, late in _points(result, curves)]
    client.log_batch(run.info.run_id, metrics, params, synchronous=True)
    client.set_terminated(run.info.run_id, _ENDINGS.get(result.status, "FINISHED"), ended)
    return run


def _points(result: Recorded, curves: Curves) -> Iterator[tuple[str, float, int, bool]]:
    """Each metric's key, value and step, and whether it replaces an earlier value at that step."""
    keys = _allowed([*result.metrics, *curves], taken={"score", "test_score"})
    if result.score is not None:
        yield "score", result.score, 0, False
    for name, key in keys.items():
        curve = curves.get(name, {})
        steps = [int(step) for step in curve] if all(step % 1 == 0 for step in curve) else range(len(curve))
        values = list(curve.values())
        for step, value in zip(steps, values, strict=True):
            yield key, math.nan if value is None else value, step, False
        if name in result.metrics and values[-1:] != [result.metrics[name]]:
            yield key, result.metrics[name], max(steps, default=0), True


def _mark_winner(client: "MlflowClient", history: History, runs: dict[str, "Run"]) -> None:
    winner = history.winner
    for id, run in runs.items():
        for tag in (_WINNER, _CAVEATS):
            if id != winner and tag in run.data.tags:
                client.delete_tag(run.info.run_id, tag)
    if winner is None:
        return
    run, test = runs[winner], history.test
    client.set_tag(run.info.run_id, _WINNER, "true", synchronous=True)
    if (caveats := "; ".join(caveats_of(history))) or _CAVEATS in run.data.tags:
        client.set_tag(run.info.run_id, _CAVEATS, _text(caveats), synchronous=True)
    if test and history.final_test == "held-out" and run.data.metrics.get("test_score") != test.score.mean:
        client.log_metric(run.info.run_id, "test_score", test.score.mean, synchronous=True)


def _allowed(names: Iterable[str], taken: Iterable[str] = ()) -> dict[str, str]:
    """For each name a distinct one that MLflow accepts. A name that it accepts as it is keeps its place."""
    cleaned = {name: _cleaned(name) for name in names}
    used = set(taken)
    keys: dict[str, str] = {}
    for name in sorted(cleaned, key=lambda name: cleaned[name] != name):
        key, copy = cleaned[name], 1
        while key in used:
            key = f"{cleaned[name]}_{(copy := copy + 1)}"
        used.add(keys.setdefault(name, key))
    return keys


def _cleaned(name: str) -> str:
    """MLflow takes letters, digits and `_-. /`, in a name that is also a normalized relative path."""
    parts = re.sub(r"[^\w\-. /]", "_", name[:_LONGEST_NAME]).split("/")
    return "/".join(re.sub(r"^\.+", "_", part) or "_" for part in parts)


def _text(value: object) -> str:
    return (value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))[:_LONGEST_VALUE]
