"""The ledger and the test as tables, for notebooks and spreadsheets."""

import csv
import json
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa

from branchwork.ledger.history import History
from branchwork.ledger.runs import spans_a_change
from branchwork.report.curves import curves_of
from branchwork.store import Store

_LEDGER = {
    "id": pa.string(),
    "trace": pa.int64(),
    "parents": pa.list_(pa.string()),
    "status": pa.string(),
    "score": pa.float64(),
    "error": pa.string(),
    "seed": pa.int64(),
    "source": pa.string(),
    "seconds": pa.float64(),
}
_WHERE_USED = {"rerun_of": pa.string(), "continues": pa.string(), "tokens": pa.int64(), "cost": pa.float64()}
_FORMULA_STARTS = ("=", "+", "-", "@")


def ledger_table(history: History) -> pa.Table:
    rows = [experiment.row() for experiment in history.records.values()]
    columns = {name: pa.array([row[name] for row in rows], kind) for name, kind in _LEDGER.items()}
    for name in dict.fromkeys(chain(history.campaign.space, *(row["params"] for row in rows))):
        columns[f"params.{name}"] = _param_column([row["params"].get(name) for row in rows])
    for name in dict.fromkeys(chain.from_iterable(row["metrics"] for row in rows)):
        columns[f"metrics.{name}"] = pa.array([row["metrics"].get(name) for row in rows], pa.float64())
    for name, kind in _WHERE_USED.items():
        if any(row[name] for row in rows):
            columns[name] = pa.array([row[name] for row in rows], kind)
    if history.campaign.budget.steps or history.stops:
        columns["steps"] = pa.array([row["steps"] for row in rows], pa.float64())
    if history.repeats:
        columns["runs"] = pa.array([len(row["runs"]) for row in rows], pa.int64())
    if spans_a_change(history):
        columns["code"] = pa.array([row["code"] for row in rows])
    return pa.table(columns)


def curves_table(store: Store, history: History, ids: Iterable[str]) -> pa.Table:
    """One row for each point of each curve. A value that was not a finite number is null."""
    schema = pa.schema(
        {"id": pa.string(), "metric": pa.string(), "step": pa.float64(), "value": pa.float64()}
    )
    batches = (
        pa.record_batch([[id] * len(curve), [name] * len(curve), list(curve), list(curve.values())], schema)
        for id, curves in curves_of(store, history, ids)
        for name, curve in curves.items()
    )
    return pa.Table.from_batches(batches, schema)


def final_test_table(history: History) -> pa.Table:
    """The winner and each baseline; `gain` is the winner's over that baseline."""
    rows: list[dict[str, Any]] = []
    if test := history.test:
        rows.append({"name": test.winner, "score": test.score.model_dump()})
        rows += [{"name": name, **baseline.model_dump()} for name, baseline in test.baselines.items()]
    estimate = pa.struct(dict.fromkeys(("mean", "low", "high"), pa.float64()))
    return pa.Table.from_pylist(
        rows, pa.schema({"name": pa.string(), "score": estimate, "gain": estimate})
    ).flatten()


def write_csv(table: pa.Table, file: Path) -> None:
    """With a byte-order mark, without which Excel misreads accents."""
    with file.open("w", newline="", encoding="utf-8-sig") as stream:
        body = (row.values() for batch in table.to_batches() for row in batch.to_pylist())
        rows = chain([table.column_names], body)
        csv.writer(stream).writerows([_cell(value) for value in row] for row in rows)


def _param_column(values: list[Any]) -> pa.Array:
    """Choices of mixed or nested types, and integers too large for the column, become JSON text."""
    kinds = {type(value) for value in values} - {type(None)}
    limit = 2**63 if kinds == {int} else 2**53
    is_exact = all(abs(value) < limit for value in values if type(value) is int)
    if (kinds <= {int, float} and is_exact) or kinds in ({str}, {bool}):
        return pa.array(values)
    return pa.array(map(json.dumps, values))


def _cell(value: object) -> object:
    """A spreadsheet shows text after an apostrophe instead of running it."""
    if isinstance(value, list):
        value = " ".join(value)
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS) else value
