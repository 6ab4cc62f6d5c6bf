"""A campaign's outcome as a plain folder."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

from pyarrow import parquet

from branchwork.errors import UserError
from branchwork.report.tables import final_test_table, ledger_table, write_csv
from branchwork.search.history import History
from branchwork.search.results import fetch_checkpoint
from branchwork.store import Store


def export_campaign(store: Store, history: History, out: Path, experiment: str | None) -> Path:
    """The folder appears whole or not at all."""
    id = _subject(history, experiment)
    if out.exists() and any(out.iterdir()):
        raise UserError(f"{out} is not empty; name a new folder")
    out.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=out.parent, prefix=".export-") as scratch:
        draft = Path(scratch) / "draft"
        fetch_checkpoint(store, history.campaign.name, id, draft / "checkpoint")
        documents = {
            "params": history.proposals[id].params,
            "experiment": history.experiments[id].row(),
            "campaign": history.campaign.model_dump(mode="json"),
        }
        for name, document in documents.items():
            (draft / f"{name}.json").write_text(json.dumps(document, indent=2) + "\n")
        for name, table in (("ledger", ledger_table(history)), ("test", final_test_table(history))):
            parquet.write_table(table, draft / f"{name}.parquet")
            write_csv(table, draft / f"{name}.csv")
        draft.replace(out)
    return out


def _subject(history: History, experiment: str | None) -> str:
    if experiment is not None:
        recorded = history.experiments.get(history.proposal(experiment).id)
        if recorded is None or recorded.merit is None:
            raise UserError(f"{experiment} has not succeeded, so there is nothing to export")
        return experiment
    if history.chosen is None:
        hint = f"; --experiment {history.best.id} exports the best so far" if history.best else ""
        raise UserError(f"{history.campaign.name} has no winner yet{hint}")
    return history.chosen.winner
