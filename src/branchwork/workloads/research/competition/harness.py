"""A competition's candidate: a `main.py` that reads `input/` and writes `submission.csv`, scored outside.

Training is the validation: it fits and predicts each fold. The final test predicts rows that no earlier stage
has seen, and then fits on all labelled rows for the submission.
"""

import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import accumulate
from logging import getLogger
from pathlib import Path

import pyarrow as pa
from jinja2 import Template

from branchwork.config.campaign import Campaign, StageResources, unknown_direction
from branchwork.errors import UserError
from branchwork.llm.replies import estimate_tokens
from branchwork.runtime.processes import OWN_PYTHON
from branchwork.workloads.plan import Needs, Plan, SplitItems, Surroundings
from branchwork.workloads.protocol import EvaluateRequest, Evaluation, ProposeRequest, TrainRequest
from branchwork.workloads.research.code import Code, digest
from branchwork.workloads.research.competition import holdout
from branchwork.workloads.research.competition.baseline import constant_solution
from branchwork.workloads.research.competition.blend import blend
from branchwork.workloads.research.competition.fitting import SUBMISSION, Fit, Fitter
from branchwork.workloads.research.competition.folder import read_competition
from branchwork.workloads.research.competition.merging import (
    best_of_traces,
    is_time_to_blend,
    save_predictions,
)
from branchwork.workloads.research.competition.metrics import goal_of
from branchwork.workloads.research.competition.model import Competition
from branchwork.workloads.research.competition.options import CompetitionOptions
from branchwork.workloads.research.competition.profile import profile
from branchwork.workloads.research.competition.scoring import Scorer
from branchwork.workloads.research.competition.tables import write_csv
from branchwork.workloads.research.harnesses.harness import Harness, Trained
from branchwork.workloads.research.running.printed import MOST_SHOWN
from branchwork.workloads.research.running.runner import Runner
from branchwork.workloads.research.running.sandbox import Sandbox

_MAIN = "main.py"
_NOT_ITS_KEYS = ("judge", "hidden", "own_test", "metric", "test", "test_metric")
_NEW_FILE = re.compile(r"(?!input/)(?:\w{1,50}/){0,4}\w{1,50}\.py", re.ASCII)
_DESCRIPTION: Template = Template(Path(__file__).with_name("description.md").read_text(), trim_blocks=True)
_TRIAL_ROWS, _TRIAL_FILES = 20_000, 200
"""The most rows of the real test that a trial predicts: of a table, and where rows have files."""
_SLACK = 3
"""A run of the final test may take this many times `timeout`, and more in proportion to its extra rows."""


class CompetitionHarness(Harness):
    parts = ("features", "model", "training", "ensemble")

    @property
    def original(self) -> Code:
        if self.options.edit:
            return self.project.original
        return {_MAIN: constant_solution(self._competition, self._scorer)}

    @property
    def starts_from_nothing(self) -> bool:
        return not self.options.edit

    @property
    def command(self) -> tuple[str, ...]:
        return self.options.run or (OWN_PYTHON, _MAIN)

    @property
    def task(self) -> str:
        stated = "\n\n".join(filter(None, (super().task, self._competition.description.strip())))
        return (
            stated or f"Predict {', '.join(self._competition.targets)}. The competition has no description."
        )

    def may_create(self, name: str) -> bool:
        return bool(_NEW_FILE.fullmatch(name))

    def complete(self, plan: Plan, campaign: Campaign) -> Plan:
        if campaign.data:
            raise UserError("data: a competition brings its own data; remove this key")
        if key := next((key for key in _NOT_ITS_KEYS if getattr(self.options, key)), None):
            raise UserError(f"workload.{key} does not apply to a competition, which `score` judges")
        if not self.options.score:
            raise UserError("workload.score: name the competition's metric, such as rmse, accuracy or auc")
        if not (goal := goal_of(self.options.score)) and "goal" not in campaign.model_fields_set:
            raise unknown_direction(self.options.score, "`goal: maximize` or `goal: minimize`")
        return replace(
            plan,
            stages=("propose", "train"),
            goal=goal,
            has_test_data=True,
            needs={"train": Needs()} if self._competition.file_columns else {},
            tests_as_it_trains=True,
            make_splits=partial(holdout.hold_back, *self._how_to_hold_back),
            check=self._check,
            estimate=self._estimate,
        )

    def describe(self, request: ProposeRequest | TrainRequest) -> str:
        competition, rows = self._competition, _rows(request.items)
        return _DESCRIPTION.render(
            metric=self._scorer.about,
            held_back=holdout.describe(*self._how_to_hold_back),
            labelled=len(competition.train),
            unlabelled=len(competition.test),
            profiled=len(rows),
            is_tried=self.options.trial,
            wants_labels=self._scorer.wants_labels,
            profile=profile(competition, rows),
        )

    def combine(self, request: ProposeRequest) -> tuple[str, Code] | None:
        view = request.campaign
        if view is None or not is_time_to_blend(view):
            return None
        rows, members = best_of_traces(view, request.checkpoint.with_name("members"))
        if len(members) < 2:
            return None
        found = blend(self._competition, self._scorer, view.history.campaign.goal, rows, members)
        return found if found and view.claim(digest(found[1])) == view.experiment else None

    def train(self, code: Code, request: TrainRequest, model: Path) -> Trained:
        fitter, how = self._fitter(code, request, self._competition), self._how_to_hold_back
        folds = holdout.folds(*how, _rows(request.items), _rows(request.val_items), request.seed)
        assert request.campaign is not None
        if self.options.trial and not request.campaign.rerun_of:
            self._try(code, request, folds[0])
        fits = [fitter.fit(_MAIN, *fold) for fold in folds]
        rows = [row for fold in folds for row in fold.test_rows]
        save_predictions(model, rows, fits)
        predictions = pa.concat_tables(fit.predictions for fit in fits)
        return Trained(
            scores=self._scorer.scores(rows, predictions, self._keys),
            output=_output_of(folds, fits),
            seconds=max(fit.seconds for fit in fits),
        )

    def evaluate(self, code: Code, request: EvaluateRequest, model: Path) -> Evaluation:
        competition, fitter = self._competition, self._fitter(code, request, self._competition)
        train, val, test = (_rows(file) for file in (request.train_items, request.val_items, request.items))
        fit = fitter.fit(_MAIN, sorted(train + val), test, timeouts=_SLACK)
        assert request.campaign is not None
        if not request.campaign.is_further_test:
            timeouts = _SLACK * math.ceil((len(competition.train) + len(competition.test)) / len(train + val))
            whole = fitter.fit(
                f"{_MAIN}, on all labelled rows,", range(len(competition.train)), None, timeouts=timeouts
            )
            write_csv(whole.predictions, request.artifacts / SUBMISSION)
        return Evaluation(scores=tuple(self._scorer.scores(test, fit.predictions, self._keys)))

    def _try(self, code: Code, request: TrainRequest, fold: holdout.Fold) -> None:
        """The real test often has gaps or categories that no labelled row has, so it is tried now."""
        whole = self._competition
        count = _TRIAL_FILES if whole.file_columns else _TRIAL_ROWS
        files = tuple(replace(column, test=column.test[:count]) for column in whole.file_columns)
        part = replace(whole, test=whole.test[:count], sample=whole.sample[:count], file_columns=files)
        sample = holdout.small_sample(*self._how_to_hold_back, fold.train_rows, request.seed)
        rows = (sample or fold).train_rows
        title = f"{_MAIN}, tried on the real test after training on {len(rows):,} rows,"
        self._fitter(code, request, part).fit(title, rows, None)

    def _fitter(
        self, code: Code, request: TrainRequest | EvaluateRequest, competition: Competition
    ) -> Fitter:
        runner = Runner(self.options, self.project, request, self.command)
        return Fitter(competition, self._scorer, runner, code)

    def _check(self, found: Surroundings) -> None:
        if not self.options.run and _MAIN not in self.original:
            raise UserError(f"workload.edit: a competition runs {_MAIN}; add that file, or say what to `run`")
        if "train" in found.local:
            Sandbox(self.options, self.project, self.command)
        for note in self._competition.notes:
            getLogger(__name__).warning("%s", note)

    def _estimate(self, train: SplitItems, resources: StageResources, is_local: bool) -> Mapping[str, str]:
        competition = self._competition
        fixed = estimate_tokens(self.task + profile(competition, [row for row, _ in train.items]))
        return {
            "Target": f"{', '.join(competition.targets)}. {self._scorer.about}",
            "Held back": holdout.describe(*self._how_to_hold_back),
            "Prompt": f"about {fixed:,} tokens of description and data, then the code and the results so far",
        }

    @property
    def _keys(self) -> CompetitionOptions:
        assert self.options.competition is not None
        return self.options.competition

    @property
    def _how_to_hold_back(self) -> tuple[Competition, CompetitionOptions, bool]:
        return self._competition, self._keys, self._scorer.is_classification

    @cached_property
    def _competition(self) -> Competition:
        project = self.project
        return read_competition(self._keys, project.folder, [*project.private, *project.private_matches])

    @cached_property
    def _scorer(self) -> Scorer:
        return Scorer(self._competition, str(self.options.score), self.project.folder)


def _output_of(folds: Sequence[holdout.Fold], fits: Sequence[Fit]) -> str:
    """What the first fold printed, and as many of the others as there is room for."""
    parts = [
        f"[fold {number} of {len(folds)}: trained on {len(fold.train_rows):,} rows, predicted "
        f"{len(fold.test_rows):,}]\n{fit.output}"
        for number, (fold, fit) in enumerate(zip(folds, fits, strict=True), 1)
        if fit.output
    ]
    count = sum(length <= MOST_SHOWN for length in accumulate(map(len, parts)))
    return "\n".join(parts[: max(count, 1)])


def _rows(items: Path | None) -> list[int]:
    """An item is a labelled row's position and its checksum."""
    assert items is not None
    return [json.loads(line)[0] for line in items.read_bytes().splitlines()]
