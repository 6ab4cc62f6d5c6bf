"""What the model is told about the data."""

from collections.abc import Sequence

from branchwork.workloads.research.competition.model import Competition


def profile(competition: Competition, rows: Sequence[int]) -> str:
    return f"train.csv has {len(rows)} rows and the columns {', '.join(competition.train.column_names)}."
