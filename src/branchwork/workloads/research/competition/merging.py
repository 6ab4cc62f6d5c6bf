"""Keeping each solution's predictions on validation, and blending the traces' best by them."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from branchwork.ledger.experiments import by_merit
from branchwork.ledger.view import CampaignView
from branchwork.workloads.research.code import read_code
from branchwork.workloads.research.competition.blend import Member
from branchwork.workloads.research.competition.fitting import Fit

_MOST_MEMBERS = 4
_ROWS = "rows.npy"


def save_predictions(model: Path, rows: Sequence[int], fits: Sequence[Fit]) -> None:
    """`rows` are those that the fits have predicted, one fit after another. They are saved in order."""
    model.mkdir(exist_ok=True)
    order = np.argsort(rows)
    np.save(model / _ROWS, np.take(rows, order))
    tables = {
        "predictions": [fit.predictions for fit in fits],
        "probabilities": [fit.probabilities for fit in fits],
    }
    for name, parts in tables.items():
        if all(part is not None for part in parts):
            parquet.write_table(pa.concat_tables(parts).take(order), model / f"{name}.parquet")


def is_time_to_blend(view: CampaignView) -> bool:
    """Every second merge is a blend, and so is the last experiment, which can then use all the others."""
    history = view.history
    is_last = history.usage.experiments == history.campaign.budget.experiments
    is_merge = len(history.proposal(view.experiment).parents) > 1
    return history.inherits and (is_last or (is_merge and history.usage.merges_in_round % 2 == 0))


def best_of_traces(view: CampaignView, scratch: Path) -> tuple[list[int], list[Member]]:
    """The validation rows, and the best solution of each trace with its predictions for them."""
    history = view.history
    leaders = [each for trace in history.traces.values() if (each := trace.best) and each.id != history.first]
    kept = [each for each in leaders if each.is_current and each.id not in history.freed]
    rows, members = list[int](), []
    for experiment in sorted(kept, key=by_merit, reverse=True)[:_MOST_MEMBERS]:
        checkpoint = view.fetch(experiment.id, scratch / experiment.id)
        rows, probabilities = (
            np.load(checkpoint / "model" / _ROWS).tolist(),
            checkpoint / "model/probabilities.parquet",
        )
        members.append(
            Member(
                experiment.id,
                read_code(checkpoint / "code"),
                parquet.read_table(checkpoint / "model/predictions.parquet"),
                parquet.read_table(probabilities) if probabilities.exists() else None,
            )
        )
    return rows, members
