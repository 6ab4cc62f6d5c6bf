"""One run of a competition's `main.py`, from its `input/` to its checked predictions."""

from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa

from branchwork.workloads.research.code import Code, write_code
from branchwork.workloads.research.competition.blend import parts_of
from branchwork.workloads.research.competition.inputs import write_input
from branchwork.workloads.research.competition.model import Competition
from branchwork.workloads.research.competition.scoring import Scorer
from branchwork.workloads.research.competition.submission import read_probabilities, read_submission
from branchwork.workloads.research.running.limits import Crash
from branchwork.workloads.research.running.runner import Runner

SUBMISSION = "submission.csv"


class Fit(NamedTuple):
    predictions: pa.Table
    """With the sample's columns, in the order of the rows that were asked for."""
    probabilities: pa.Table | None
    """Of each class, if the predictions are labels and the code wrote these too."""
    output: str
    seconds: float


class Fitter:
    def __init__(self, competition: Competition, scorer: Scorer, runner: Runner, code: Code) -> None:
        self._competition, self._scorer, self._runner, self._code = competition, scorer, runner, code

    def fit(
        self, title: str, train_rows: Sequence[int], test_rows: Sequence[int] | None, *, timeouts: int = 1
    ) -> Fit:
        """Train on some labelled rows, and predict others, or with None the competition's own test.

        Nothing passes from one run to the next, since one's training rows are another's answers.

        Raises:
            Crash: The code failed, or its submission is not valid. The message begins with `title`.
        """
        competition, runner = self._competition, self._runner
        with runner.scratch() as folder:
            write_code(self._code, folder)
            is_read_only = runner.sandbox.kind != "none"
            sample = write_input(competition, folder / "input", train_rows, test_rows, link=is_read_only)
            ran = runner.run(
                title, folder, readable=[folder / "input"], timeouts=timeouts * parts_of(self._code)
            )
            try:
                predictions = self._scorer.checked(read_submission(folder / SUBMISSION, sample, competition))
            except Crash as crash:
                raise Crash(f"{title} gave no valid submission: {crash.cause}", ran.output) from None
            probabilities = read_probabilities(folder / "probabilities.csv", sample, competition)
        return Fit(predictions, probabilities, ran.output, ran.seconds)
