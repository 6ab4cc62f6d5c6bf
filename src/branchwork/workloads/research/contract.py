"""A program that follows the `command` contract, and its judge. What the program writes is checked first."""

import json
import shlex
import shutil
import stat
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from branchwork.config.campaign import Campaign
from branchwork.data.item_files import ItemFiles
from branchwork.errors import UserError, suggestion
from branchwork.workloads.answers import read_answer
from branchwork.workloads.command import Command
from branchwork.workloads.plan import Plan, Surroundings
from branchwork.workloads.protocol import EvaluateRequest, Evaluation, ProposeRequest, TrainRequest
from branchwork.workloads.research.briefing import trial_items
from branchwork.workloads.research.code import Code
from branchwork.workloads.research.harness import Harness, Trained
from branchwork.workloads.research.leaks import item_files_within, refuse_labels_in_paths
from branchwork.workloads.research.limits import Crash, Finished
from branchwork.workloads.research.options import ResearchOptions
from branchwork.workloads.research.project import Project, place_file
from branchwork.workloads.research.runner import Runner
from branchwork.workloads.research.sandbox import Sandbox

_DEEPEST = 100
_PASSED_ON = {"experiment", "params", "seed", "root_seed", "cpus", "gpus"}


class ContractHarness(Harness):
    """Train also tries evaluate and the judge on some training items, so that crashes can be repaired."""

    def complete(self, plan: Plan, campaign: Campaign) -> Plan:
        return replace(
            plan,
            stages=("propose", "train", "evaluate"),
            has_test_data=False,
            scores_itself=not self.options.judge,
            check_items=self._check_items,
            checks_test_items=True,
            check=self._check_programs,
        )

    def describe(self, request: ProposeRequest | TrainRequest) -> str:
        return f"`{shlex.join(self.options.run)}` runs the code, once to train and once to evaluate."

    def train(self, code: Code, request: TrainRequest, model: Path) -> Trained:
        steps, items = (
            Steps(self.options, self.project, request),
            request.read_items() if request.items else None,
        )
        trained = Trained(metrics=steps.train(code, items, model))
        if count := self.options.trial:
            result = steps.evaluate(code, items and trial_items(items, count), model, "train")
            texts = [result.feedback] if isinstance(result.feedback, str) else dict.fromkeys(result.feedback)
            trained = replace(
                trained, trial_scores=result.scores[:count], feedback="\n".join(filter(None, texts))
            )
        output = "\n".join(filter(None, (each.output for each in steps.finished)))
        return replace(trained, output=output, seconds=max(each.seconds for each in steps.finished))

    def evaluate(self, code: Code, request: EvaluateRequest, model: Path) -> Evaluation:
        items = request.read_items() if request.items else None
        result = Steps(self.options, self.project, request).evaluate(code, items, model, request.split)
        return result if self.options.judge and request.split == "test" else result.replace(baselines={})

    def _check_programs(self, found: Surroundings) -> None:
        options, folder, here = self.options, self.project.folder, "train" in found.local
        if "train" in found.same_files and options.judge:
            Command(run=options.judge).check_runnable(folder, "judge", here=here)
        if here and Sandbox(options, self.project, options.run).kind != "docker":
            Command(run=options.run).check_runnable(folder)

    def _check_items(self, items: Sequence[Any]) -> None:
        """Raises a UserError for a hidden field that no item has, or that the items' paths give away."""
        hidden = self.options.hidden
        if hidden and not all(isinstance(item, dict) for item in items):
            raise UserError("workload.hidden: not all items have named fields")
        for field in hidden:
            if not any(field in item for item in items):
                raise UserError(
                    f"workload.hidden: no item has a field {field!r}; {suggestion(field, items[0])}"
                )
        refuse_labels_in_paths(items, hidden)


class Steps:
    """Runs the two steps for one stage. Every method raises Crash for a fault of the candidate."""

    def __init__(
        self, options: ResearchOptions, project: Project, request: TrainRequest | EvaluateRequest
    ) -> None:
        self._options, self._project, self._request = options, project, request
        self._runner = Runner(options, project, request, options.run)
        self._scratch = self._runner.scratch
        assert request.campaign is not None
        self._item_files = item_files_within(project.folder, request.campaign, request.data_dir)
        self.finished: list[Finished] = []

    def train(self, code: Code, items: Sequence[Any] | None, model: Path) -> dict[str, float]:
        """Fill the folder `model`, and return the metrics that the candidate reports."""
        with self._scratch() as scratch:
            outputs = {name: scratch / "out" / name for name in ("checkpoint", "resume")}
            self._run("train", code, items, (), scratch, {"split": "train", "parents": []}, outputs)
            shutil.rmtree(model, ignore_errors=True)
            shutil.move(outputs["checkpoint"], model)
            # Constraints may rest on metrics, so under a judge only its own count.
            return (
                {}
                if self._options.judge
                else _answer("train", scratch / "out", scored=False).get("metrics", {})
            )

    def evaluate(self, code: Code, items: Sequence[Any] | None, model: Path, split: str) -> Evaluation:
        with self._scratch() as scratch:
            outputs = {"outputs": scratch / "out" / "outputs"}
            fields = {"split": split, "checkpoint": model}
            self._run("evaluate", code, items, self._options.hidden, scratch, fields, outputs)
            if self._options.judge:
                answer = self._judge(self._options.judge, items, scratch, {"split": split, **outputs})
            else:
                answer = _answer("evaluate", scratch / "out")
        for ignored in answer["ignored"]:
            print(f"ignored in the result: {ignored}", flush=True)
        return Evaluation(
            **{k: answer[k] for k in ("scores", "baselines", "metrics", "feedback") if k in answer}
        )

    def _run(
        self,
        step: str,
        code: Code,
        items: Sequence[Any] | None,
        hidden: Sequence[str],
        scratch: Path,
        fields: Mapping[str, Any],
        outputs: Mapping[str, Path],
    ) -> None:
        given, out, isolated = scratch / "in", scratch / "out", self._runner.sandbox.kind != "none"
        for folder in (given, out / "artifacts", *outputs.values()):
            folder.mkdir(parents=True)
        visible = items and [
            {k: v for k, v in each.items() if k not in hidden} if hidden else each for each in items
        ]
        named = self._files_of(items)
        data = self._item_files | {self._project.folder / name.partition("/")[0] for name in named}
        self._project.copy(code, scratch / "code", without=data, read_only=False)
        fields = {**fields, **outputs, "artifacts": out / "artifacts", "result": out / "result.json"}
        if (data_dir := self._request.data_dir) is not None:
            (given / "data").mkdir()
            fields["data_dir"] = given / "data"
            for name in self._files_of(visible) if hidden else named:
                place_file(data_dir / name, given / "data" / name, link=isolated)
        fields["progress"] = progress = (
            step == "train" and self._request.progress
        ) or scratch / "progress.jsonl"
        progress.touch()
        readable = [given, *([fields["checkpoint"]] if step == "evaluate" else [])]
        arguments = [step, str(self._write_request(given, visible, fields))]
        self.finished.append(
            self._runner.run(
                f"the candidate's {step}",
                scratch / "code",
                arguments,
                readable=readable,
                writable=[out, progress],
            )
        )
        _refuse_links(out)
        for folder in (out / "artifacts", *outputs.values()):
            if not folder.is_dir():
                raise Crash(f"the candidate's {step} removed its folder {folder.name}")
        shutil.copytree(out / "artifacts", self._request.artifacts / "run", dirs_exist_ok=True)

    def _judge(
        self, judge: tuple[str, ...], items: Sequence[Any] | None, scratch: Path, fields: Mapping[str, Any]
    ) -> dict[str, Any]:
        """Its folder is made only now, when all of the candidate's processes have ended."""
        with self._scratch() as own:
            fields = {**fields, "result": own / "result.json", "data_dir": self._request.data_dir}
            command = [*Command(run=judge).arguments(), str(self._write_request(own, items, fields))]
            self._runner.run_judge(command, self._project.folder)
            return _answer("the judge", own)

    def _files_of(self, items: Sequence[Any] | None) -> set[str]:
        """The files that items name, such as pictures. A file that holds items is never one."""
        if not items or (folder := self._request.data_dir) is None:
            return set()
        named = ItemFiles(str(folder)).named_by(items)
        return {name for name in named if (folder / name).resolve() not in self._project.private}

    def _write_request(self, folder: Path, items: Sequence[Any] | None, fields: Mapping[str, Any]) -> Path:
        content = self._request.model_dump(mode="json", include=_PASSED_ON) | dict(fields)
        if items is not None:
            content["items"] = folder / "items.jsonl"
            content["items"].write_text("".join(f"{json.dumps(item)}\n" for item in items))
        (folder / "request.json").write_text(json.dumps(content, default=str))
        return folder / "request.json"


def _answer(title: str, folder: Path, *, scored: bool = True) -> dict[str, Any]:
    try:
        return read_answer(folder / "result.json", scored=scored)
    except UserError as error:
        raise Crash(f"{title} {error}") from None


def _refuse_links(folder: Path) -> None:
    """A link would be followed outside the sandbox, where it could lead to the labels or the store."""
    folder.chmod(0o700)
    for path in folder.iterdir():
        mode = path.lstat().st_mode
        if stat.S_ISDIR(mode):
            if len(path.parts) > _DEEPEST:
                raise Crash("the candidate wrote folders that are nested too deeply")
            _refuse_links(path)
        elif stat.S_ISREG(mode):
            path.chmod(mode & 0o755 | 0o600)
        else:
            raise Crash(f"the candidate wrote {path.name!r}, which is a link or not a plain file")
