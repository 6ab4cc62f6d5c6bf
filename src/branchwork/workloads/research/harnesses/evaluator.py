"""An OpenEvolve evaluator, unchanged: its `evaluate(program_path)` runs the candidate and returns numbers.

The stages of a cascade are never called. They only save time, and their scores need not be on one scale.
"""

import hmac
import json
import math
import re
import secrets
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from branchwork.config.campaign import Campaign
from branchwork.errors import UserError
from branchwork.llm.prompts import clip
from branchwork.workloads.answers import MAX_RESULT_BYTES, MAX_SCORE
from branchwork.workloads.command import Command
from branchwork.workloads.launchers import needs_of_command
from branchwork.workloads.plan import Plan, Surroundings
from branchwork.workloads.protocol import EvaluateRequest, Evaluation, ProposeRequest, TrainRequest
from branchwork.workloads.research.code import Code
from branchwork.workloads.research.harnesses import call_evaluator
from branchwork.workloads.research.harnesses.harness import Harness, Trained
from branchwork.workloads.research.harnesses.self_scored import (
    is_first,
    refuse_keys,
    settled_by_first,
    stopping_if_first,
)
from branchwork.workloads.research.options import ResearchOptions
from branchwork.workloads.research.project import Project
from branchwork.workloads.research.running.limits import Crash
from branchwork.workloads.research.running.runner import Runner
from branchwork.workloads.research.running.sandbox import Sandbox
from branchwork.workloads.research.running.working_folder import WorkingFolder

_USUAL_METRIC, _USUAL_PROGRAM = "combined_score", "initial_program"
_NAMES_A_FAILURE = re.compile(r"(?<![a-z])(error|exception|traceback)", re.IGNORECASE)
_TRACEBACK = "Traceback (most recent call last)"
_MOST_OF_A_TEXT = 2000

Returned = Mapping[str, float | str | None]


class EvaluatorHarness(Harness):
    def __init__(self, options: ResearchOptions, project: Project, python: Sequence[str], file: str) -> None:
        """`python` is the interpreter with its options, and `file` the evaluator in the project's folder."""
        super().__init__(options, project)
        self._python, self._file = tuple(python), file

    @property
    def command(self) -> tuple[str, ...]:
        return self._python

    def complete(self, plan: Plan, campaign: Campaign) -> Plan:
        keys = ("judge", "hidden", "own_test", "score", "test", "test_metric")
        refuse_keys(self.options, {keys: f"to an evaluator such as {self._file}, which gives the only score"})
        if campaign.data:
            raise UserError(f"data: {self._file} is an evaluator, which is given no items; remove `data`")
        needs = needs_of_command((*self._python, self._file), self.project.folder)
        return replace(
            plan, stages=("propose", "train"), scores_itself=True, needs={"train": needs}, check=self._check
        )

    def describe(self, request: ProposeRequest | TrainRequest) -> str:
        return (
            f"`evaluate(program_path)` of `{self._file}` is called once, with the path of a copy of "
            f"`{self._program}`. The evaluator cannot be changed, so keep the names, arguments and return "
            f"values that it expects. The score is `{self._metric(request) or _USUAL_METRIC}` among the "
            "numbers that it returns; the others are kept as metrics. Its own time limits hold too."
        )

    def train(self, code: Code, request: TrainRequest, model: Path) -> Trained:
        assert request.campaign is not None
        with stopping_if_first(request):
            ran, metrics, artifacts = self._call(code, request, model)
            numbers = {name: float(each) for name, each in metrics.items() if isinstance(each, int | float)}
            texts = {name: each for name, each in metrics.items() if name not in numbers} | dict(artifacts)
            feedback = "\n".join(
                f"{name}: {clip(str(text), _MOST_OF_A_TEXT)}"
                for name, text in texts.items()
                if text not in (None, "")
            )
            said = f"{ran.output}\n{feedback}".strip()
            name = self._metric(request) or self._only_metric(metrics, said)
            if name not in numbers:
                raise Crash(f"{self._file} returned no number named {name}, but {_listed(numbers)}", said)
            if not abs(score := numbers[name]) <= MAX_SCORE:
                raise Crash(f"{self._file} returned {score} as {name}", said)
            # The user's own program may be a stub. But where lower is better, its 0 could never be beaten.
            may_fail = code != self.original or request.campaign.history.campaign.goal == "minimize"
            if may_fail and score == 0 and (_TRACEBACK in said or _reports_a_failure(texts)):
                raise Crash(f"{self._file} reported an error, and returned 0 as {name}", said)
        if is_first(request):
            request.campaign.publish(metric=name)
        finite = {name: number for name, number in numbers.items() if math.isfinite(number)}
        return replace(ran, scores=[score], metrics=finite, feedback=feedback)

    def evaluate(self, code: Code, request: EvaluateRequest, model: Path) -> Evaluation:
        raise UserError("an evaluator has no final test")

    @property
    def _program(self) -> str:
        """The editable file that the evaluator is given. It may import the others."""
        names = list(self.original)
        found = [name for name in names if len(names) == 1 or Path(name).stem == _USUAL_PROGRAM]
        if len(found) != 1:
            raise UserError(
                f"workload.edit: {self._file} is given one program, and {len(names)} files match; name only "
                f"that one, or call it {_USUAL_PROGRAM}.py"
            )
        return found[0]

    def _check(self, found: Surroundings) -> None:
        if self._file in self.original:
            raise UserError(f"workload.edit: matches the evaluator {self._file}; name only the program")
        if self._file not in self.project.files:
            raise UserError(
                f"workload.run: the evaluator {self._file} runs in the sandbox, so it must be in "
                f"{self.project.folder}, and neither private nor hidden"
            )
        _ = self._program
        if "train" in found.local and Sandbox(self.options, self.project, self._python).kind != "docker":
            Command(run=self._python).check_runnable(self.project.folder)

    def _metric(self, request: ProposeRequest | TrainRequest) -> str | None:
        return self.options.metric or settled_by_first(request, "metric")

    def _only_metric(self, metrics: Returned, said: str) -> str:
        """OpenEvolve would take the mean of several numbers, even of a time or an error among them."""
        names = [name for name, each in metrics.items() if type(each) in (int, float)]
        if _USUAL_METRIC in metrics or names in ([], ["error"]):
            return _USUAL_METRIC
        if len(names) > 1:
            raise Crash(
                f"{self._file} returned no {_USUAL_METRIC}, but {', '.join(names)}. Name the one that counts "
                "as workload.metric, and add `goal: maximize` or `goal: minimize`",
                said,
            )
        return names[0]

    def _call(self, code: Code, request: TrainRequest, model: Path) -> tuple[Trained, Returned, Returned]:
        """What the run printed and took, and the evaluator's metrics and artifacts."""
        runner, program = Runner(self.options, self.project, request, self._python), Path(self._program)
        # As in OpenEvolve, the user's program stays in its place, since an evaluator may compare with it.
        copy = program.with_name(f"candidate_{program.name}")
        files = {**code, self._program: self.original[self._program], copy.as_posix(): code[self._program]}
        with runner.scratch() as scratch:
            folder, key = WorkingFolder(self.project, files, scratch), secrets.token_bytes()
            caller, evaluator = Path(shutil.copy(call_evaluator.__file__, scratch)), folder.path / self._file
            (result := scratch / "out" / "result").parent.mkdir()
            result.write_bytes(key)
            fixed = {*evaluator.parent.glob("*.py")} - {folder.path / name for name in files}
            try:
                ran = runner.run(
                    self._file,
                    folder.path,
                    [str(path) for path in (caller, evaluator, folder.path / copy, result)],
                    readable=[*folder.readable, caller, *sorted(fixed)],
                    writable=[result.parent],
                )
            except Crash as crash:
                raise Crash(crash.cause, crash.output.replace(copy.name, program.name)) from None
            output = ran.output.replace(copy.name, program.name)
            if (content := _signed_content(result, key)) is None:
                raise Crash(f"the process ended before `evaluate` of {self._file} had returned", output)
            folder.keep(model)
        model.mkdir(exist_ok=True)

        def for_a_prompt(text: str) -> str:
            return runner.without_keys(text).replace(f"{folder.path}/", "").replace(copy.name, program.name)

        metrics, artifacts = (
            {name: for_a_prompt(each) if isinstance(each, str) else each for name, each in part.items()}
            for part in json.loads(content)
        )
        return Trained(output=output, seconds=ran.seconds), metrics, artifacts


def _signed_content(file: Path, key: bytes) -> bytes | None:
    """None unless `call_evaluator` wrote the file."""
    try:
        if file.parent.is_symlink() or file.is_symlink() or not file.is_file():
            return None
        with file.open("rb") as opened:
            signed, _, content = opened.read(MAX_RESULT_BYTES).partition(b"\n")
    except PermissionError:
        return None
    return content if hmac.compare_digest(signed, call_evaluator.signature(key, content)) else None


def _reports_a_failure(texts: Returned) -> bool:
    return any(
        _NAMES_A_FAILURE.search(name) and isinstance(text, str) and text for name, text in texts.items()
    )


def _listed(numbers: Mapping[str, float]) -> str:
    return ", ".join(f"{name}={number:g}" for name, number in numbers.items()) or "no number at all"
