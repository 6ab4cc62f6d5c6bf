"""A program that follows the `command` contract, and its judge. What the program writes is checked first."""

import json
import shlex
import shutil
import stat
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from branchwork.config.campaign import Campaign
from branchwork.errors import UserError, suggestion
from branchwork.ledger.view import CampaignView
from branchwork.llm.prompts import clip
from branchwork.workloads.answers import read_answer
from branchwork.workloads.command import Command
from branchwork.workloads.plan import Plan, Surroundings
from branchwork.workloads.protocol import EvaluateRequest, Evaluation, ProposeRequest, TrainRequest
from branchwork.workloads.research.code import Code
from branchwork.workloads.research.harnesses.harness import Harness, Trained
from branchwork.workloads.research.leaks import (
    files_to_give,
    only,
    private_files,
    refuse_labels_in_paths,
)
from branchwork.workloads.research.options import ResearchOptions
from branchwork.workloads.research.project import Project, place_file
from branchwork.workloads.research.prompting.briefing import trial_items
from branchwork.workloads.research.running.limits import Crash, Finished, RunFailed
from branchwork.workloads.research.running.printed import MOST_SHOWN
from branchwork.workloads.research.running.runner import Runner
from branchwork.workloads.research.running.sandbox import Sandbox
from branchwork.workloads.research.running.working_folder import WorkingFolder, kept_beside

_DEEPEST = 100
_PASSED_ON = {"experiment", "params", "seed", "root_seed", "cpus", "gpus"}


class ContractHarness(Harness):
    """Train also tries evaluate and the judge on some training items, so that crashes can be repaired."""

    def complete(self, plan: Plan, campaign: Campaign) -> Plan:
        return replace(
            plan,
            stages=("propose", "train", "evaluate"),
            has_test_data=self.options.own_test,
            scores_itself=not self.options.judge,
            check_items=self._check_items,
            checks_test_items=True,
            find_private=partial(private_files, self.project, campaign.data),
            check=self._check_programs,
        )

    def describe(self, request: ProposeRequest | TrainRequest) -> str:
        options, count = self.options, len(request.read_items())
        run, hidden = shlex.join(options.run), ", ".join(f"`{field}`" for field in options.hidden)
        reads = f" It reads the {count:,} training items from the file `items`, as JSON Lines." * bool(count)
        lines = [
            "The code is run in two steps, each in a new process. REQUEST is a JSON file, whose keys "
            "are named below.",
            "",
            f"1. `{run} train REQUEST` trains from scratch, and saves into the folder `checkpoint`.{reads}",
            f"2. `{run} evaluate REQUEST` finds that `checkpoint` read-only, and in its working "
            "folder the files that train wrote there. Nothing that evaluate writes there is kept.",
            "",
        ]
        if count:
            lines.append("- The `items` of evaluate are other items, which train never sees.")
            lines.append(
                "- A path in an item is relative to the folder `data_dir`, and not to the working folder."
            )
        if hidden:
            lines.append(f"- Only train gets these fields and the files that they name: {hidden}.")
        if options.judge:
            lines.append(
                "- Evaluate writes into the folder `outputs`. A judge that you cannot see or change "
                "scores those files. Any score or metric that the code reports itself is ignored."
            )
        else:
            lines.append(
                '- Evaluate writes `{"score": ...}` or `{"scores": [...]}`, with any `"metrics": {...}`, '
                "to the file `result`. Improve what it measures, and do not change how it is measured."
            )
        if tried := min(options.trial, count):
            lines.append(
                f"- Evaluate is first tried on {tried} of the training items. You are shown what train "
                "and that trial print, and never what is printed on the other items."
            )
        lines.append("- The request's `seed` and the environment variable `SEED` both hold the seed.")
        return "\n".join(lines)

    def train(self, code: Code, request: TrainRequest, model: Path) -> Trained:
        steps = Steps(self.options, self.project, request)
        items = request.read_items() if request.items else None
        trained = Trained(metrics=steps.train(code, items, model))
        if count := self.options.trial:
            result = steps.evaluate(code, items and trial_items(items, count), model, "train")
            texts = (
                [result.feedback] if isinstance(result.feedback, str) else [*dict.fromkeys(result.feedback)]
            )
            if result.metrics:  # as text, since the constraints must rest on those of validation
                listed = ", ".join(f"{name} {value}" for name, value in result.metrics.items())
                texts.insert(0, f"Metrics of the trial{' on training items' * bool(items)}: {listed}")
            feedback = "\n".join(filter(None, texts))
            trained = replace(trained, trial_scores=result.scores[:count], feedback=feedback)
        outputs = {title: each.output for title, each in steps.finished.items() if each.output}
        room, parts = MOST_SHOWN, dict[str, str]()
        for title in sorted(outputs, key=lambda title: len(outputs[title])):  # a long one gets what is left
            parts[title] = clip(outputs[title], room // (len(outputs) - len(parts)))
            room -= len(parts[title])
        output = "\n".join(f"[{title}]\n{parts[title]}" for title in outputs)
        return replace(trained, output=output, seconds=max(each.seconds for each in steps.finished.values()))

    def evaluate(self, code: Code, request: EvaluateRequest, model: Path) -> Evaluation:
        items = request.read_items() if request.items else None
        steps, view = Steps(self.options, self.project, request), request.campaign
        assert view is not None
        try:
            result = steps.evaluate(code, items, model, request.split)
        except Crash as crash:
            self._publish_validation(view, steps, crash, has_items=bool(items))
            raise
        self._publish_validation(view, steps, None, has_items=bool(items))
        return result if self.options.judge and request.split == "test" else result.replace(baselines={})

    def _publish_validation(
        self, view: CampaignView, steps: "Steps", crash: Crash | None, *, has_items: bool
    ) -> None:
        """Its time and how it ended. The candidate's output too, if that cannot quote a validation item."""
        if view.stage != "val":
            return
        may_quote = has_items or self.options.own_test
        ran = steps.finished.get("evaluate")
        if crash and not (may_quote or (ran and self.options.judge)):
            view.publish(crash=str(crash), validation_output=crash.output)
        elif isinstance(crash, RunFailed):
            view.publish(crash=f"during validation, {crash.cause}")
        elif ran:
            view.publish(
                seconds=max(ran.seconds, view.note(view.experiment).get("seconds", 0)),
                validation_output="" if may_quote or self.options.trial else ran.output,
            )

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
        self.finished: dict[str, Finished] = {}
        """The latest run of "train", "evaluate" and "judge"."""

    def train(self, code: Code, items: Sequence[Any] | None, model: Path) -> dict[str, float]:
        """Fill the folder `model`, and return the metrics that the candidate reports."""
        with self._scratch() as scratch:
            outputs = {name: scratch / "out" / name for name in ("checkpoint", "resume")}
            working = WorkingFolder(self._project, code, scratch)
            self._run("train", working, items, (), scratch, {"split": "train", "parents": []}, outputs)
            working.keep(kept_beside(model))
            shutil.rmtree(model, ignore_errors=True)
            shutil.move(outputs["checkpoint"], model)
            # Constraints may rest on metrics, so under a judge only its own count.
            return (
                {}
                if self._options.judge
                else self._answer("train", scratch / "out", scored=False).get("metrics", {})
            )

    def evaluate(self, code: Code, items: Sequence[Any] | None, model: Path, split: str) -> Evaluation:
        with self._scratch() as scratch:
            outputs = {"outputs": scratch / "out" / "outputs"}
            fields = {"split": split, "checkpoint": model}
            working = WorkingFolder(self._project, code, scratch, kept=kept_beside(model))
            self._run("evaluate", working, items, self._options.hidden, scratch, fields, outputs)
            if self._options.judge:
                answer = self._judge(self._options.judge, items, {"split": split, **outputs})
            else:
                answer = self._answer("evaluate", scratch / "out")
        for ignored in answer["ignored"]:
            print(f"ignored in the result: {ignored}", flush=True)
        return Evaluation(
            **{k: answer[k] for k in ("scores", "baselines", "metrics", "feedback") if k in answer}
        )

    def _run(
        self,
        step: str,
        working: WorkingFolder,
        items: Sequence[Any] | None,
        hidden: Sequence[str],
        scratch: Path,
        fields: Mapping[str, Any],
        outputs: Mapping[str, Path],
    ) -> None:
        given, out, isolated = scratch / "in", scratch / "out", self._runner.sandbox.kind != "none"
        for folder in (given, out / "artifacts", *outputs.values()):
            folder.mkdir(parents=True)
        visible = items and only(items, hidden, among=False)
        fields = {**fields, **outputs, "artifacts": out / "artifacts", "result": out / "result.json"}
        if (data_dir := self._request.data_dir) is not None:
            (given / "data").mkdir()
            fields["data_dir"] = given / "data"
            assert self._request.campaign is not None
            for name in files_to_give(self._project, self._request.campaign, data_dir, items or (), hidden):
                place_file(data_dir / name, given / "data" / name, link=isolated)
        fields["progress"] = progress = (
            step == "train" and self._request.progress
        ) or scratch / "progress.jsonl"
        progress.touch()
        readable = [given, *working.readable, *([fields["checkpoint"]] if step == "evaluate" else [])]
        arguments = [step, str(self._write_request(given, visible, fields))]
        self.finished[step] = self._runner.run(
            f"the candidate's {step}", working.path, arguments, readable=readable, writable=[out, progress]
        )
        _refuse_links(out)
        for folder in (out / "artifacts", *outputs.values()):
            if not folder.is_dir():
                raise Crash(f"the candidate's {step} removed its folder {folder.name}")
        shutil.copytree(out / "artifacts", self._request.artifacts / "run", dirs_exist_ok=True)

    def _judge(
        self, judge: tuple[str, ...], items: Sequence[Any] | None, fields: Mapping[str, Any]
    ) -> dict[str, Any]:
        """Its folder is made only now, when all of the candidate's processes have ended."""
        with self._scratch() as own:
            fields = {**fields, "result": own / "result.json", "data_dir": self._request.data_dir}
            command = [*Command(run=judge).arguments(), str(self._write_request(own, items, fields))]
            self.finished["judge"] = self._runner.run_judge(command, self._project.folder)
            answer = self._answer("judge", own)
        masked = self._runner.without_keys
        feedback = answer.get("feedback", "")
        return answer | {
            "feedback": masked(feedback) if isinstance(feedback, str) else tuple(map(masked, feedback)),
            "metrics": {masked(name): value for name, value in answer["metrics"].items()},
        }

    def _write_request(self, folder: Path, items: Sequence[Any] | None, fields: Mapping[str, Any]) -> Path:
        content = self._request.model_dump(mode="json", include=_PASSED_ON) | dict(fields)
        if items is not None:
            content["items"] = folder / "items.jsonl"
            content["items"].write_text("".join(f"{json.dumps(item)}\n" for item in items))
        (folder / "request.json").write_text(json.dumps(content, default=str))
        return folder / "request.json"

    def _answer(self, step: str, folder: Path, *, scored: bool = True) -> dict[str, Any]:
        try:
            return read_answer(folder / "result.json", scored=scored)
        except UserError as error:
            cause = f"{'the judge' if step == 'judge' else step} {self._runner.without_keys(str(error))}"
            raise Crash(cause, self.finished[step].output) from None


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
