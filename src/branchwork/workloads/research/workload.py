"""The three stages of a research experiment, after RD-Agent: hypothesis and edit, run and repair, score.

A checkpoint holds `code/`, `model/`, which is what that code trained, and `changes.patch`. Repairs belong to
train, which has the resources that the code needs and no validation item that a traceback could quote.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import mean
from typing import Any

from branchwork.config.campaign import Campaign
from branchwork.errors import UserError
from branchwork.ledger.view import CampaignView
from branchwork.llm import Client, OutOfBudget, Prompts, PromptTooLong, Unusable
from branchwork.llm.prompts import clip, read_text
from branchwork.store.results import find_result
from branchwork.workloads.plan import Plan, Surroundings
from branchwork.workloads.protocol import EvaluateRequest, Evaluation, Outcome, ProposeRequest, TrainRequest
from branchwork.workloads.research.briefing import Briefing, listing, trial_items
from branchwork.workloads.research.code import Code, digest, patch, read_code, write_code
from branchwork.workloads.research.edits import START, apply_edits
from branchwork.workloads.research.harnesses import harness_of
from branchwork.workloads.research.limits import Crash
from branchwork.workloads.research.options import ResearchOptions
from branchwork.workloads.research.project import Project
from branchwork.workloads.research.reply import split_reply

_PROMPTS = Path(__file__).with_name("prompts")
_SHORT_FILE = 80
"""Up to this many lines, the model is asked for the whole file, which small models get right more often."""
_MOST_PROSE, _MOST_DIFF, _MOST_ITEM = 2000, 20_000, 400
_CHANGEABLE = (
    *("llm", "task", "knowledge", "show", "show_items", "prompts", "tries", "repairs", "lessons"),
    *("sandbox", "mounts", "timeout", "memory", "disk"),
)


class Research(ResearchOptions):
    def make_plan(self, campaign: Campaign, folder: Path) -> Plan:
        plan = Plan(
            keep_baseline=True,
            starts_from_original=True,
            confirms_gains=True,
            models={"llm": self.llm},
            only_search_spends=True,
            changeable=_CHANGEABLE,
            code=self.run,
        )
        plan = harness_of(self, Project(self, folder, ())).complete(plan, campaign)
        return replace(plan, check=partial(self._check, campaign, folder))

    def _check(self, campaign: Campaign, folder: Path, found: Surroundings) -> None:
        """Raises a UserError for a missing file, program or sandbox."""
        project = Project(self, folder, found.private)
        project.check_private()
        _ = project.original, project.shown(), Prompts(_PROMPTS, self.prompts, folder)
        if self.task and not read_text(folder / self.task, "workload.task").strip():
            raise UserError(f"workload.task: {self.task} is empty; state the aim in it")
        if self.knowledge:
            read_text(folder / self.knowledge, "workload.knowledge")
        if check := harness_of(self, project).complete(Plan(), campaign).check:
            check(found)

    def propose(self, request: ProposeRequest) -> None:
        view, project = _surroundings(self, request)
        briefing = Briefing(view)
        if request.experiment == briefing.first:
            write_code(project.original, request.checkpoint)
            return
        base = read_code(request.parents[0] / "code") if request.parents else project.original
        values = self._basics(view, base) | self._background(request, view, project, briefing)
        optional = ("read_only", "items", "knowledge", "feedback", "attempts", "siblings", "other_attempts")
        prompt = Prompts(_PROMPTS, self.prompts).fill("propose", optional=(*optional, "other_code"), **values)
        parse = partial(_candidate, view, project, base, ())
        hypothesis, code = Client(self.llm, view).ask_for(parse, prompt, name="propose", tries=self.tries)
        write_code(code, request.checkpoint)
        view.publish(hypothesis=hypothesis or "(none stated)", diff=clip(patch(base, code), _MOST_DIFF))

    def train(self, request: TrainRequest) -> Outcome:
        view, project = _surroundings(self, request)
        assert request.proposal is not None
        code, history = read_code(request.proposal), view.history
        original = history.proposal(request.experiment).rerun_of
        if original and history.experiments[original].merit is not None:  # as it was after its repairs
            code = read_code(view.fetch(original, request.proposal.with_name("original")) / "code")
        repairs = 0 if original or request.experiment == view.history.first else self.repairs
        base = read_code(request.parents[0] / "code") if request.parents else project.original
        harness, client = harness_of(self, project), Client(self.llm, view)
        failed: list[str] = []
        crashes: list[str] = []
        while True:
            try:
                trained = harness.train(code, request, request.checkpoint / "model")
                break
            except Crash as crash:
                crashes.append(str(crash))
                view.publish(crash=crashes[-1])
                if len(failed) == repairs:
                    raise
                failed.append(digest(code))
                code = self._repaired(client, view, project, code, crash, failed)
                view.publish(repaired=crashes, diff=clip(patch(base, code), _MOST_DIFF), crash=None)
        write_code(code, request.checkpoint / "code")
        (request.checkpoint / "changes.patch").write_bytes(patch(project.original, code).encode())
        view.publish(trial_scores=trained.trial_scores, trial_feedback=clip(trained.feedback, _MOST_PROSE))
        if trained.scores:
            return Evaluation(scores=tuple(trained.scores), metrics=trained.metrics)
        return Outcome(metrics=trained.metrics)

    def evaluate(self, request: EvaluateRequest) -> Evaluation:
        view, project = _surroundings(self, request)
        harness, briefing = harness_of(self, project), Briefing(view)

        def score(checkpoint: Path) -> Evaluation:
            return harness.evaluate(read_code(checkpoint / "code"), request, checkpoint / "model")

        result = score(request.checkpoint)
        if view.stage == "val" and self.lessons and view.note(request.experiment).get("hypothesis"):
            self._draw_lesson(view, briefing, mean(result.scores))
        if request.split != "test":
            return result.replace(baselines={})
        baselines = dict(result.baselines) if self.judge else {}
        if request.experiment == briefing.first:
            baselines["initial"] = result.scores
        elif (first := find_result(view.store, view.keys.stage(briefing.first, "train"))) and not first.error:
            try:
                baselines["initial"] = score(
                    view.fetch(briefing.first, request.checkpoint.with_name("initial"))
                ).scores
            except Crash as crash:
                print(f"the unedited code gives no baseline: {crash}", flush=True)
        return result.replace(baselines=baselines)

    def _basics(self, view: CampaignView, code: Code) -> dict[str, Any]:
        """The values of both `propose` and `repair`."""
        return {
            "task": read_text(Path(str(self.task)), "workload.task").strip(),
            "goal": view.history.campaign.goal,
            "code": listing(code),
            "files": list(code),
            "whole_file": len(code) == 1 and sum(text.count("\n") for text in code.values()) <= _SHORT_FILE,
            "markers": any(START in text for text in code.values()),
        }

    def _background(
        self, request: ProposeRequest, view: CampaignView, project: Project, briefing: Briefing
    ) -> dict[str, Any]:
        history, parents = view.history, [path.name for path in request.parents]
        tried = [
            clip(json.dumps(item, ensure_ascii=False), _MOST_ITEM)
            for item in trial_items(request.read_items(), self.trial or self.show_items)
        ]
        is_the_first_idea = len(history.proposals) == 2
        start = parents[0] if parents else briefing.first
        values: dict[str, Any] = {
            "read_only": listing(project.shown()),
            "items": trial_items(tried, self.show_items),
            "knowledge": read_text(Path(self.knowledge), "workload.knowledge").strip()
            if self.knowledge and is_the_first_idea
            else "",
            "score": briefing.score_of(start),
            "feedback": view.note(start).get("trial_feedback", ""),
            "attempts": [],
            "siblings": [],
            "other": None,
            "other_code": "",
            "other_attempts": [],
        }
        if history.inherits:  # otherwise each sample is independent of the others
            values["attempts"] = briefing.attempts(history.proposal(request.experiment).trace)
            values["siblings"] = briefing.siblings()
        if len(parents) > 1:
            wins, losses = briefing.wins(parents[1], start, tried), briefing.wins(start, parents[1], tried)
            for side in (wins, losses):
                del side["examples"][self.show_items :]
            values["other"] = {"score": briefing.score_of(parents[1]), "wins": wins, "losses": losses}
            values["other_code"] = listing(read_code(request.parents[1] / "code"))
            values["other_attempts"] = briefing.attempts(
                history.proposal(parents[1]).trace, accepted_only=True
            )
        return values

    def _repaired(
        self,
        client: Client,
        view: CampaignView,
        project: Project,
        code: Code,
        crash: Crash,
        failed: list[str],
    ) -> Code:
        print(f"{crash}; asking for repair {len(failed)} of {self.repairs}", flush=True)
        prompt = Prompts(_PROMPTS, self.prompts).fill(
            "repair",
            optional=("read_only", "output"),
            **self._basics(view, code),
            read_only=listing(project.shown()),
            hypothesis=view.note(view.experiment).get("hypothesis", ""),
            fault=crash.cause,
            output=crash.output,
        )
        parse = partial(_candidate, view, project, code, failed)
        return client.ask_for(parse, prompt, name=f"repair{len(failed)}", tries=self.tries)[1]

    def _draw_lesson(self, view: CampaignView, briefing: Briefing, score: float) -> None:
        note, parents = view.note(view.experiment), view.history.proposal(view.experiment).parents
        prompt = Prompts(_PROMPTS, self.prompts).fill(
            "lesson",
            optional=("diff", "task"),
            task=read_text(Path(str(self.task)), "workload.task").strip(),
            goal=view.history.campaign.goal,
            hypothesis=note["hypothesis"],
            diff=note["diff"],
            before=briefing.score_of(parents[0] if parents and view.history.inherits else briefing.first),
            score=score,
        )
        with suppress(OutOfBudget, PromptTooLong):  # the score stands without a lesson
            view.publish(lesson=clip(Client(self.llm, view).ask(prompt, name="lesson").text, _MOST_PROSE))


def _surroundings(
    options: ResearchOptions, request: ProposeRequest | TrainRequest | EvaluateRequest
) -> tuple[CampaignView, Project]:
    if request.campaign is None:
        raise UserError("kind: research runs only within a campaign")
    return request.campaign, Project(options, Path.cwd(), request.campaign.private)


def _candidate(
    view: CampaignView, project: Project, base: Code, failed: Sequence[str], reply: str
) -> tuple[str, Code]:
    """The hypothesis and the new code. `failed` are the digests of this experiment's crashed versions."""
    prose, edits = split_reply(reply, base)
    code = apply_edits(base, edits, project.may_create)
    if (new := digest(code)) in failed:
        raise Unusable("that version has crashed already.")
    if new == digest(project.original) or view.claim(new) != view.experiment:
        raise Unusable("the same code has been tried before. Try another idea.")
    return clip(prose, _MOST_PROSE), code
