"""A training script as it is. Its score is read from what it prints or writes, as in `kind: script`."""

import shlex
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

from pydantic import ValidationError

from branchwork.config.base import explain
from branchwork.config.campaign import Campaign
from branchwork.errors import UserError
from branchwork.workloads.answers import MAX_SCORE
from branchwork.workloads.plan import Plan, Surroundings
from branchwork.workloads.protocol import EvaluateRequest, Evaluation, ProposeRequest, TrainRequest
from branchwork.workloads.research.code import Code
from branchwork.workloads.research.harnesses.harness import Harness, Trained
from branchwork.workloads.research.harnesses.self_scored import (
    is_first,
    refuse_keys,
    settled_by_first,
    stopping_if_first,
)
from branchwork.workloads.research.leaks import files_to_give, private_files
from branchwork.workloads.research.project import Project, place_file
from branchwork.workloads.research.running.limits import Crash, Finished
from branchwork.workloads.research.running.runner import Runner
from branchwork.workloads.research.running.sandbox import Sandbox
from branchwork.workloads.research.running.working_folder import WorkingFolder
from branchwork.workloads.script.arguments import placeholders
from branchwork.workloads.script.devices import add_devices
from branchwork.workloads.script.invocation import Invocation
from branchwork.workloads.script.logged.spelling import refuse_shared_file
from branchwork.workloads.script.logged.starting import STARTUP, call_for
from branchwork.workloads.script.scoring import Reading, Scoring

_Request = TrainRequest | EvaluateRequest
_SPLITS = frozenset({"train", "val", "test"})
_RULES = {"last": "the last value", "best": "the best value"}


class _ScriptOptions(Scoring, Invocation):
    """The keys that mean what they do in `kind: script`."""


class ScriptHarness(Harness):
    """Train gives the validation score. Evaluate is only the final test, with the command `test`."""

    def complete(self, plan: Plan, campaign: Campaign) -> Plan:
        reasons = {
            ("judge", "hidden"): "with `metric`, since the script gives its own score; remove one of them",
            ("own_test",): "with `metric`; give the command of the final test as `test`",
        }
        refuse_keys(self.options, reasons)
        script, folder = self._script, self.project.folder
        if script.test_metric and not script.test:
            raise UserError("workload.test_metric: needs `test`, the command that gives it")
        named = placeholders([*script.run, *script.test])
        if "parent" in named:
            raise UserError("workload.run: {parent} is not offered, since each candidate trains from scratch")
        if campaign.data and named.isdisjoint(_SPLITS):
            raise UserError(
                "data: the script cannot see these files; give it {train} and {val} in workload.run, or "
                "remove `data` to let it read its own files"
            )
        for metric in filter(None, (script.metric, script.test_metric)):
            refuse_shared_file(metric, ())
        check_commands = script.add_commands(Plan(), campaign, folder).check

        def check(found: Surroundings) -> None:
            assert check_commands is not None
            if "train" in found.local and Sandbox(self.options, self.project, ["sh"]).kind == "docker":
                found = replace(found, local=frozenset())  # the image has its own programs
            check_commands(found)

        return replace(
            add_devices(plan, folder, script.run, script.test, {}),
            stages=("propose", "train"),
            has_test_data=bool(script.test),
            scores_itself=True,
            changeable=(*plan.changeable, "test_metric"),
            check_nodes=None,
            find_private=partial(private_files, self.project, campaign.data),
            check=check,
        )

    def describe(self, request: ProposeRequest | TrainRequest) -> str:
        script, rule = self._script, self._rule(request)
        which = _RULES.get(rule) or f"the mean of the last {rule.removeprefix('mean:')} values"
        sentences = [
            f"`{shlex.join(script.run)}` runs the code once, in a copy of its folder where it may write.",
            f"The score is {which} of `{script.metric}` that the run prints or writes. Keep giving it under "
            "that name and in that form, and do not change how or on which data it is measured.",
            "The environment variable `SEED` holds a seed for the run.",
        ]
        named = placeholders(script.run)
        if "seed" in named:
            sentences.append("So does `{seed}`.")
        if splits := sorted(named & _SPLITS):
            files = " and ".join(f"`{{{split}}}`" for split in splits)
            sentences.append(f"In place of {files} it gets the path of a JSON Lines file of those items.")
        if script.test:
            sentences.append(
                f"At the end, `{shlex.join(script.test)}` tests the best version, with the files that its "
                "run wrote. That command must keep working."
            )
        return " ".join(sentences)

    def train(self, code: Code, request: TrainRequest, model: Path) -> Trained:
        assert request.campaign is not None
        goal, rule = request.campaign.history.campaign.goal, self._rule(request)
        shutil.rmtree(model, ignore_errors=True)  # of the attempt before a repair
        with stopping_if_first(request), self._finished(code, request, model) as (reading, ran):
            if is_first(request) and not self._script.score:
                rule = reading.usual_rule(goal, self.project.folder)
                request.campaign.publish(score_rule=rule)
            result = _within_range(reading.score(rule, goal, self.project.folder, request.artifacts))
        model.mkdir(exist_ok=True)
        return Trained(scores=result.scores, metrics=result.metrics, output=ran.output, seconds=ran.seconds)

    def evaluate(self, code: Code, request: EvaluateRequest, model: Path) -> Evaluation:
        with self._finished(code, request, model) as (reading, _):
            return _within_range(reading.last_value())

    @cached_property
    def _script(self) -> _ScriptOptions:
        keys = self.options.model_dump(include={"run", "metric", "score", "test", "test_metric"})
        try:
            return _ScriptOptions(**keys)
        except ValidationError as error:
            raise UserError(f"workload: {explain(error)}") from None

    def _rule(self, request: ProposeRequest | TrainRequest) -> str:
        """Which value of a curve is the score. Were it settled run by run, an edit could choose its own."""
        return self._script.score or settled_by_first(request, "score_rule") or "last"

    @contextmanager
    def _finished(self, code: Code, request: _Request, model: Path) -> Iterator[tuple[Reading, Finished]]:
        """Run `run` or `test` to its end. Within the block, a fault in reading its score becomes a Crash."""
        assert request.campaign is not None
        assert request.progress is not None
        script, project, is_test = self._script, self.project, isinstance(request, EvaluateRequest)
        if is_test:  # the test's own files are listed under `private`
            project = Project(self.options.replace(private=()), project.folder, request.campaign.private)
        program, *_ = script.test if is_test else script.run
        runner = Runner(self.options, project, request, [program])
        with runner.scratch() as scratch, request.progress.open("a", buffering=1) as progress:
            folder = WorkingFolder(project, code, scratch, kept=model if is_test else None)
            inside = _with_own_inputs(request, project, scratch / "in", folder.path)
            files = _KeptFiles(project, scratch / "written" if is_test else model, model if is_test else None)
            if isinstance(inside, EvaluateRequest):
                call = call_for(
                    script.test_metric or script.metric, script.test_call(inside), {}, scratch / "in"
                )
                reading = Reading.of_test(script, files, progress.write)
            else:
                call = call_for(script.metric, script.training_call(inside), inside.params, scratch / "in")
                reading = Reading.of_training(script, request.watched, files, progress.write)
            variables = dict(call.variables)
            if "PYTHONPATH" in variables:  # of the folders on it, the sandbox needs only this one
                variables["PYTHONPATH"] = str(shutil.copytree(STARTUP, scratch / "in" / "startup"))
            ran = runner.run(
                shlex.join(script.test if is_test else script.run),
                folder.path,
                call.arguments[1:],
                readable=[*folder.readable, scratch / "in"],
                variables=variables,
                on_output=lambda chunk: reading.feed(chunk, time.time()),
            )
            folder.keep(files.folder)
            try:
                reading.close()
                yield reading, ran
            except UserError as error:
                raise Crash(str(error), ran.output) from None


@dataclass(frozen=True)
class _KeptFiles:
    """What a run wrote, read only from the copy that `WorkingFolder.keep` makes, which holds no links."""

    project: Project
    folder: Path
    trained: Path | None
    """For the test: what training wrote, which was put back before it."""

    def written(self) -> Mapping[str, Path]:
        files = {file.relative_to(self.folder).as_posix(): file for file in self.folder.rglob("*")}
        return {name: file for name, file in files.items() if file.is_file() and self._is_new(name, file)}

    def original(self, path: str) -> Path | None:
        if self.trained and (self.trained / path).is_file():
            return self.trained / path
        return self.project.folder / path if path in self.project.files else None

    def _is_new(self, name: str, file: Path) -> bool:
        before = self.trained and self.original(name)
        return not before or before.stat().st_mtime_ns != file.stat().st_mtime_ns


def _with_own_inputs(request: _Request, project: Project, given: Path, working: Path) -> _Request:
    """`request`, with copies in the new folder `given` of its items and of only the files that they name.

    Where those files lie in the project, the `working` folder gets links to them in their usual place.
    """
    assert request.campaign is not None
    given.mkdir()
    paths: dict[str, Path] = {"checkpoint": given / "checkpoint"}  # the file of params is written beside it
    named: set[str] = set()
    for key in ("items", "train_items", "val_items"):
        if file := getattr(request, key):
            paths[key] = Path(shutil.copy(file, given / f"{key}.jsonl"))
            if request.data_dir:
                named |= files_to_give(
                    project, request.campaign, request.data_dir, request.replace(items=file).read_items()
                )
    if data_dir := request.data_dir and request.data_dir.resolve():
        paths["data_dir"] = given / "data"
        paths["data_dir"].mkdir()
        for name in named:
            place_file(data_dir / name, given / "data" / name, link=project.options.sandbox != "none")
        for entry in paths["data_dir"].iterdir() if data_dir.is_relative_to(project.folder) else ():
            link = working / data_dir.relative_to(project.folder) / entry.name
            if not link.exists():
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(entry)
    return request.replace(**paths)


def _within_range(result: Evaluation) -> Evaluation:
    if abs(result.scores[0]) > MAX_SCORE:
        raise UserError(f"the script gave a score of {result.scores[0]:g}, beyond ±{MAX_SCORE:g}")
    return result
