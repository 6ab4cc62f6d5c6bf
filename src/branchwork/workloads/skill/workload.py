"""The stages of a skill experiment. The first experiment is the initial skill, and each other one a step."""

import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from branchwork.config.campaign import Campaign
from branchwork.errors import StopRun, UserError
from branchwork.ledger.events import Proposed
from branchwork.ledger.view import CampaignView
from branchwork.llm import Client, Prompts
from branchwork.llm.model import CONNECTION_KEYS
from branchwork.llm.prompts import read_text
from branchwork.llm.replies import estimate_prompt
from branchwork.store.spending import Expense
from branchwork.workloads.command import Command
from branchwork.workloads.plan import Plan, Surroundings
from branchwork.workloads.protocol import EvaluateRequest, Evaluation, ProposeRequest, TrainRequest
from branchwork.workloads.skill import scoring
from branchwork.workloads.skill.document import Document
from branchwork.workloads.skill.notes import Note, note_of
from branchwork.workloads.skill.options import SkillOptions
from branchwork.workloads.skill.replies import Rules
from branchwork.workloads.skill.rollouts import RollOut, Target, UsersAgent
from branchwork.workloads.skill.schedule import edit_budget, place_of, progress_of
from branchwork.workloads.skill.step import PROMPTS, Step

_CHANGEABLE = (
    *("llm", "prompts", "tries", "solved", "batch", "minibatch", "edits", "final_edits", "schedule"),
    *("labels", "ablate", "slow_update", "max_length", *(f"target.{key}" for key in CONNECTION_KEYS)),
)
_SHORT_REPLY = 16
"""Tokens. A longer guess could refuse a budget that is large enough."""


class Skill(SkillOptions):
    def make_plan(self, campaign: Campaign, folder: Path) -> Plan:
        if campaign.data is None:
            raise UserError("kind: skill needs items to train on, such as data: {path: items.jsonl}")
        return Plan(
            stages=("propose", "train", "evaluate"),
            starts_from_original=True,
            models={"llm": self.llm} if self.run else {"llm": self.llm, "target": self.target},
            scoring_expense=lambda items: self._scoring_expense(folder, items),
            reuses_replies=self.target.temperature == 0,
            changeable=_CHANGEABLE,
            code=self.run or (),
            check_items=self.check_items,
            checks_test_items=True,
            check=lambda found: self._check_folder(folder, found),
        )

    def _check_folder(self, folder: Path, found: Surroundings) -> None:
        """Raises a UserError for a missing or unreadable skill, template, scorer or agent."""
        read_text(folder / self.skill, "workload.skill")
        Prompts(PROMPTS, self.prompts, folder)
        if not self.run:
            scoring.build_scorer(self)
        elif "train" in found.same_files:
            Command(run=self.run).check_runnable(folder, here="train" in found.local)

    def _scoring_expense(self, folder: Path, items: Sequence[Any]) -> Expense:
        """With the initial skill and short replies. An agent's own calls are outside the budget."""
        if self.run:
            return Expense()
        skill = {"content": Document(read_text(folder / self.skill, "workload.skill")).body}
        prompts = sum(
            estimate_prompt([skill, {"content": scoring.fill(self.prompt, item)}]) for item in items
        )
        replies = min(_SHORT_REPLY, self.target.longest_reply) * len(items)
        return Expense(tokens=prompts + replies, cost=self.target.cost(prompts, replies))

    def check_items(self, items: Sequence[Any]) -> None:
        """Raises a UserError for an item that lacks a field which `prompt` or `answer` names."""
        if not self.run:
            scoring.check_items(self, items)

    def propose(self, request: ProposeRequest) -> None:
        view = _view_of(request)
        if view.history.campaign.goal == "minimize" and not self.run and self.score in scoring.BUILT_IN:
            raise StopRun(
                f"goal: the scorer {self.score} gives 1 for a right answer, so it is to be maximized"
            )
        is_first = request.experiment == view.history.first
        note = Note(skill=self._initial(view).text) if is_first else self._step(request, view)
        view.publish(**note.model_dump(mode="json"))
        (request.checkpoint / Path(self.skill).name).write_bytes((note.skill or "").encode())

    def train(self, request: TrainRequest) -> None:
        assert request.proposal is not None
        shutil.copytree(request.proposal, request.checkpoint, dirs_exist_ok=True)

    def evaluate(self, request: EvaluateRequest) -> Evaluation:
        view, items = _view_of(request), request.read_items()
        roll_out = self._roll_out(request, view, Client(self.llm, view))
        skill, initial = _read(request.checkpoint / Path(self.skill).name), self._initial(view)
        rollouts = roll_out(skill, items)
        scores, baselines = [each.score for each in rollouts], {}
        if request.split == "test":
            baselines["initial"] = [
                r.score for r in (rollouts if skill == initial else roll_out(initial, items))
            ]
        elif view.stage == "val":
            _publish_changes(view, scores)
        faults = Counter(f"{each.fault}_replies" for each in rollouts if each.fault)
        for name, count in faults.items():
            print(f"{name}: {count} of the target's {len(items)}; they were scored as they are", flush=True)
        feedback = [each.feedback for each in rollouts]
        return Evaluation(
            scores=scores,
            baselines=baselines,
            metrics={"length": len(skill.body), **faults},
            feedback=feedback if any(feedback) else "",
        )

    def _step(self, request: ProposeRequest, view: CampaignView) -> Note:
        history, items, llm = view.history, request.read_items(), Client(self.llm, view)
        parents = [_read(folder / Path(self.skill).name) for folder in request.parents]
        base = parents[0] if parents else self._initial(view)
        place = place_of(history, request.experiment, items, self)
        rules = Rules(base.body, self.max_length, self._examples(items))
        step = Step(self, view, llm, self._roll_out(request, view, llm), base, place.batch, rules)
        if parents and parents[-1] != base:
            return step.merge(parents[-1])
        if parents and place.epoch_began and (earlier := self._start_of(view, place.epoch_began)) != base:
            return step.slow_update(earlier)
        return step.edit(edit_budget(self.schedule, self.edits, self.final_edits, progress_of(history)))

    def _roll_out(
        self, request: ProposeRequest | EvaluateRequest, view: CampaignView, llm: Client
    ) -> RollOut:
        return UsersAgent(self, view, request) if self.run else Target(self, view, llm)

    def _initial(self, view: CampaignView) -> Document:
        """As the campaign first read it, even if the file has been overwritten with a winner since."""
        text = note_of(view, view.history.first).skill
        return _read(Path(self.skill)) if text is None else Document(text)

    def _start_of(self, view: CampaignView, proposal: Proposed) -> Document:
        if not proposal.parents:
            return self._initial(view)
        return Document(note_of(view, proposal.parents[0]).skill or "")

    def _examples(self, items: Sequence[Any]) -> Iterator[str]:
        """The texts that may not be copied into the skill."""
        fields = scoring.fields_of(self.prompt)
        return _texts(items if self.run else [[item[field] for field in fields] for item in items])


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _texts(part)


def _read(file: Path) -> Document:
    return Document(file.read_bytes().decode())


def _view_of(request: ProposeRequest | EvaluateRequest) -> CampaignView:
    if request.campaign is None:
        raise UserError("kind: skill runs only within a campaign")
    return request.campaign


def _publish_changes(view: CampaignView, scores: Sequence[float]) -> None:
    history = view.history
    parents = history.proposal(view.experiment).parents if history.inherits else ()
    base = history.experiments.get(parents[0] if parents else view.history.first)
    if base and base.result.count == len(scores):
        gains = [
            history.merit(ours - theirs) for ours, theirs in zip(scores, view.scores(base.id), strict=True)
        ]
        view.publish(validation=[sum(gain > 0 for gain in gains), sum(gain < 0 for gain in gains)])
