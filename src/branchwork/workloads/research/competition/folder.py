"""Reading a competition's folder."""

from pathlib import Path

import pyarrow as pa

from branchwork.data.formats import READERS
from branchwork.data.formats.opened import OpenedFile
from branchwork.workloads.research.competition.model import Competition
from branchwork.workloads.research.competition.options import CompetitionOptions


def read_competition(options: CompetitionOptions, base: Path) -> Competition:
    folder = base / options.folder

    def read(name: str) -> pa.Table:
        with (folder / name).open("rb") as stream:
            items = READERS[".csv"](OpenedFile(stream, name, options, {}))
            return pa.Table.from_pylist([item for _, item in items])

    train, sample = read("train.csv"), read("sample_submission.csv")
    test = read("test.csv") if (folder / "test.csv").exists() else sample.select([0])
    targets = tuple(name for name in train.column_names if name not in test.column_names)
    return Competition(
        description=(folder / "description.md").read_text(),
        train=train,
        test=test,
        sample=sample,
        ids=(sample.column_names[0],),
        targets=targets,
        classes=tuple(sample.column_names[1:]) if sample.num_columns > 2 else (),
        folder=folder,
    )
