"""Laying out `input/` for one run."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.csv

from branchwork.workloads.research.competition.model import Competition
from branchwork.workloads.research.project import place_file


def write_input(
    competition: Competition,
    to: Path,
    train_rows: Sequence[int],
    test_rows: Sequence[int] | None,
    *,
    link: bool = True,
) -> pa.Table:
    to.mkdir(parents=True, exist_ok=True)
    train, test, sample = competition.train.take(list(train_rows)), competition.test, competition.sample
    if test_rows is not None:
        test = competition.train.take(list(test_rows)).select(test.column_names)
        sample = sample.take([0] * len(test)).set_column(0, competition.ids[0], test[competition.ids[0]])
    for name, table in (("train", train), ("test", test), ("sample_submission", sample)):
        pyarrow.csv.write_csv(table, to / f"{name}.csv")
    (to / "description.md").write_text(competition.description)
    for name, table in (("train", train), ("test", test)):
        for key in table[0].to_pylist():
            for source in competition.folder.glob(f"*/{key}.png"):
                place_file(source, to / name / source.name, link=link)
    return sample
