"""Competitions built in memory, for the tests of scoring, holding back and blending."""

import csv
import subprocess
import sys

import pyarrow as pa

from branchwork.workloads.research.code import write_code
from branchwork.workloads.research.competition.model import Competition
from branchwork.workloads.research.competition.options import CompetitionOptions

DEFAULTS = CompetitionOptions(folder=".")


def table(**columns):
    return pa.table({name: pa.array(map(str, cells), pa.string()) for name, cells in columns.items()})


def competition(labels, features=None, test=None, classes=(), example=0):
    """`labels` is the column y, or a dict of targets. The test has the training rows' features by default."""
    labels = labels if isinstance(labels, dict) else {"y": labels}
    ids = range(len(next(iter(labels.values()))))
    test_table = table(**(test or {"id": ids, **(features or {})}))
    examples = {name: [example] * len(test_table) for name in classes or labels}
    return Competition(
        description="",
        train=table(**{"id": ids, **(features or {}), **labels}),
        test=test_table,
        sample=table(id=test_table["id"].to_pylist(), **examples),
        ids=("id",),
        targets=tuple(labels),
        classes=tuple(classes),
    )


def run_solution(code, contest, folder):
    """Run `main.py` with only the standard library, and return the submission's path."""
    write_code(code, folder)
    (folder / "input").mkdir()
    for name, rows in {
        "train": contest.train,
        "test": contest.test,
        "sample_submission": contest.sample,
    }.items():
        with (folder / "input" / f"{name}.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([rows.column_names, *(row.values() for row in rows.to_pylist())])
    subprocess.run([sys.executable, "-S", "main.py"], cwd=folder, check=True)
    return folder / "submission.csv"
