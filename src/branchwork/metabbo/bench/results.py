"""What a bench found, run by run."""

import csv
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple, TextIO

from branchwork.metabbo.bench.request import BenchRequest
from branchwork.metabbo.checkpoint import Provenance
from branchwork.metabbo.outcomes import Floats, Outcomes, OwnMeasure


class BenchRow(NamedTuple):
    optimizer: str
    function: int
    instance: int
    run: int
    evaluations: int
    error: float


@dataclass(frozen=True)
class BenchResults:
    request: BenchRequest
    outcomes: Mapping[str, Outcomes]
    """Each optimizer's outcomes. Its runs are in the order of function, instance and run."""
    provenances: Mapping[str, Provenance]
    """How each learned optimizer was trained."""

    def rows(self) -> Iterator[BenchRow]:
        request = self.request
        for name, outcomes in self.outcomes.items():
            places = product(request.functions, request.instances, range(request.runs))
            for place, error in zip(places, outcomes.errors.tolist(), strict=True):
                yield BenchRow(name, *place, outcomes.evaluations, error)

    def write_csv(self, file: TextIO) -> None:
        """The rows, and after them the columns of a suite's own measure."""
        writer, more = csv.writer(file, lineterminator="\n"), self.own_columns()
        writer.writerow([*BenchRow._fields, *more])
        for row, *values in zip(self.rows(), *(column.tolist() for column in more.values()), strict=True):
            writer.writerow([*row, *("" if math.isnan(value) else value for value in values)])

    def own_columns(self) -> dict[str, Floats]:
        """A suite's own score and its details, in the order of `rows`. Empty where the measure is targets."""
        parts = [outcomes.own for outcomes in self.outcomes.values() if outcomes.own]
        own = OwnMeasure.join(parts) if parts else None
        return {own.score_name.replace(" ", "_"): own.scores[:, -1], **own.details} if own else {}

    def on_function(self, name: str, function: int) -> Outcomes:
        size = len(self.request.instances) * self.request.runs
        first = self.request.functions.index(function) * size
        return self.outcomes[name].select(slice(first, first + size))

    def by_problem(self, per_run: Floats) -> Floats:
        return per_run.reshape(-1, self.request.runs)
