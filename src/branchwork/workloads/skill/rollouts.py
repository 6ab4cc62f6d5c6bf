"""Trying a skill on items: with the target model, or with the user's own agent."""

import hashlib
import json
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pydantic import JsonValue, ValidationError

from branchwork.config.base import Frozen, Stored, explain
from branchwork.errors import StoreError, UserError
from branchwork.ledger.view import CampaignView
from branchwork.llm import Client, Reply
from branchwork.runtime.processes import describe_exit
from branchwork.workloads.command import Command
from branchwork.workloads.protocol import EvaluateRequest, ProposeRequest
from branchwork.workloads.skill.document import Document
from branchwork.workloads.skill.options import SkillOptions
from branchwork.workloads.skill.scoring import answers_of, as_text, build_scorer, fill


class Rollout(Stored):
    task: str
    reply: str
    """The target's, or the agent's transcript."""
    score: float
    expected: str = ""
    feedback: str = ""
    fault: str = ""
    """`empty` or `cut_off`, for a reply that was scored although it was that."""


RollOut = Callable[[Document, Sequence[Any]], list[Rollout]]


def _own_sample(view: CampaignView) -> str:
    """Names the stages that measure again, and so must not reuse the replies of the search."""
    if view.experiment in view.history.reruns:
        return view.experiment
    return view.stage if view.stage in ("reval", "test") else ""


class Target:
    def __init__(self, options: SkillOptions, view: CampaignView, client: Client) -> None:
        self._options, self._score = options, build_scorer(options)
        self._client = client.for_model(options.target)
        self._sample = "" if options.target.temperature == 0 else _own_sample(view)

    def __call__(self, skill: Document, items: Sequence[Any]) -> list[Rollout]:
        """Raises all that `Client.ask` raises, so that a call which failed never gets a score."""
        tasks, system = [fill(self._options.prompt, item) for item in items], skill.body.strip()
        replies = self._client.each(lambda task: self._ask(task, system), tasks)
        return [self._scored(*each) for each in zip(items, tasks, replies, strict=True)]

    def _ask(self, task: str, system: str) -> Reply:
        for attempt in range(self._options.tries):
            reply = self._client.ask(task, system=system, name=f"{self._sample}-{attempt}", shared=True)
            if reply.text or reply.cut_off:
                break
        return reply

    def _scored(self, item: Any, task: str, reply: Reply) -> Rollout:
        score, feedback = self._score(reply.text, item)
        return Rollout(
            task=task,
            reply=reply.text,
            score=score,
            expected=" or ".join(answers_of(item, self._options.answer)),
            feedback=f"{feedback} The reply was cut off for its length.".strip()
            if reply.cut_off
            else feedback,
            fault="cut_off" if reply.cut_off else "" if reply.text else "empty",
        )


class _AgentResult(Frozen):
    scores: list[float | None]
    feedback: list[JsonValue] | None = None
    transcripts: list[JsonValue] | None = None


class UsersAgent:
    """Runs `RUN... REQUEST.json`. During the search, each item's result is stored and used again."""

    def __init__(
        self, options: SkillOptions, view: CampaignView, request: ProposeRequest | EvaluateRequest
    ) -> None:
        self._options, self._view, self._request = options, view, request
        self._code, self._stores = view.history.proposal(view.experiment).code, not _own_sample(view)

    def __call__(self, skill: Document, items: Sequence[Any]) -> list[Rollout]:
        """Raises a UserError if an item has no score after `tries` runs, or the result is malformed."""
        keys = [self._key(skill, item) for item in items]
        done = {key: rollout for key in keys if self._stores and (rollout := self._load(key))}
        tries, fault = self._options.tries, ""
        while left := {key: item for key, item in zip(keys, items, strict=True) if key not in done}:
            if not tries:
                raise UserError(
                    f"workload.run gave no score for {len(left)} of {len(items)} items "
                    f"in {self._options.tries} tries{fault}"
                )
            tries -= 1
            rollouts, fault = self._run(skill, list(left.values()))
            for key, rollout in zip(left, rollouts, strict=True):
                if rollout:
                    done[key] = rollout
                    if self._stores:
                        self._view.store.put(key, rollout.model_dump_json().encode())
        return [done[key] for key in keys]

    def _key(self, skill: Document, item: Any) -> str:
        asked = json.dumps([self._options.run, self._code, self._request.split, skill.text, item])
        return self._view.keys.call("agent", hashlib.sha256(asked.encode()).hexdigest()[:32])

    def _load(self, key: str) -> Rollout | None:
        try:
            return Rollout.model_validate_json(stored) if (stored := self._view.store.get(key)) else None
        except ValidationError:
            raise StoreError(f"the stored rollout {self._view.url}/{key} is damaged") from None

    def _run(self, skill: Document, items: list[Any]) -> tuple[list[Rollout | None], str]:
        """None for each item that failed, and how the agent ended if that was the cause."""
        with TemporaryDirectory() as scratch:
            folder = Path(scratch)
            paths = {
                "skill": folder / "skill" / Path(self._options.skill).name,
                "items": folder / "items.jsonl",
                "result": folder / "result.json",
            }
            paths["skill"].parent.mkdir()
            paths["skill"].write_bytes(skill.text.encode())
            paths["items"].write_text("".join(json.dumps(item) + "\n" for item in items))
            fields = self._request.model_dump(include={"split", "seed", "data_dir"}) | paths
            (folder / "request.json").write_text(json.dumps(fields, default=str))
            command = [*Command(run=self._options.run).arguments(), str(folder / "request.json")]
            fault = describe_exit(subprocess.run(command, check=False).returncode)
            if fault or not paths["result"].is_file():
                return [None] * len(items), f"; it {fault or 'wrote no result file'}"
            return _read_result(paths["result"], items), ""


def _read_result(file: Path, items: list[Any]) -> list[Rollout | None]:
    try:
        result = _AgentResult.model_validate_json(file.read_bytes())
    except ValidationError as error:
        raise UserError(f"workload.run wrote a bad result: {explain(error)}") from None
    for name, values in result:
        if values is not None and len(values) != len(items):
            raise UserError(f"workload.run wrote {len(values)} entries under {name} for {len(items)} items")
    blank: list[JsonValue] = [""] * len(items)
    rows = zip(items, result.scores, result.feedback or blank, result.transcripts or blank, strict=True)
    return [
        None
        if score is None
        else Rollout(task=as_text(item), reply=as_text(said or ""), score=score, feedback=as_text(told or ""))
        for item, score, told, said in rows
    ]
