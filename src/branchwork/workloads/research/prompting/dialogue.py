"""The three things that a research experiment asks of its model: an edit, a repair and a lesson."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from statistics import mean
from typing import Any

from branchwork.ledger.view import CampaignView
from branchwork.llm import Client, OutOfBudget, Prompt, Prompts, PromptTooLong, Unusable
from branchwork.llm.prompts import clip, read_text
from branchwork.study.gate import gain_over
from branchwork.workloads.protocol import Evaluation, ProposeRequest, TrainRequest
from branchwork.workloads.research.code import Code, digest, patch, read_code
from branchwork.workloads.research.editing.markers import START
from branchwork.workloads.research.harnesses.harness import Harness
from branchwork.workloads.research.prompting.asking import ask_for_code
from branchwork.workloads.research.prompting.briefing import Briefing, item_text, trial_items
from branchwork.workloads.research.prompting.environment import describe_environment
from branchwork.workloads.research.prompting.listing import listing
from branchwork.workloads.research.running.limits import Crash

PROMPTS = Path(__file__).parent.with_name("prompts")
MOST_PROSE, MOST_DIFF = 2000, 20_000
_TASK_IN_A_LESSON = 4000
_SHORT_FILE = 80
"""Up to this many lines, the model is asked for the whole file, which small models get right more often."""
_SMALL_CONTEXT = 8192
"""Up to this, the prompt for a hypothesis is short. Given the full one, a 1.7B model overran its replies."""
_OPTIONAL = (
    *("items", "knowledge", "feedback", "output", "last_output"),
    *("attempts", "elsewhere", "siblings", "other_attempts", "other_code", "setup"),
)


class Dialogue:
    """For one stage of one experiment."""

    def __init__(self, harness: Harness, view: CampaignView) -> None:
        self._harness, self._options, self._view = harness, harness.options, view
        self._client, self._briefing = Client(self._options.llm, view), Briefing(view)
        self._prompts, self._campaign = Prompts(PROMPTS, self._options.prompts), view.history.campaign

    def propose(self, request: ProposeRequest, base: Code) -> tuple[str, Code]:
        """A hypothesis, and `base` as the model has edited it."""
        values = self._common(request, base) | self._background(request)
        fill = partial(self._prompts.fill, "propose", optional=_OPTIONAL, **values)
        focus = [name for name, text in base.items() if text != self._harness.original.get(name)]
        hypothesis, code = self._ask(fill, base, "propose", focus, crashed=())
        return clip(hypothesis, MOST_PROSE), code

    def repair(
        self, request: TrainRequest, base: Code, versions: Sequence[Code], crashes: Sequence[Crash]
    ) -> Code:
        """The next of `versions`, each of which was made from `base` and has crashed."""
        code, crash = versions[-1], crashes[-1]
        print(f"{crash}; asking for repair {len(crashes)} of {self._options.repairs}", flush=True)
        fill = partial(
            self._prompts.fill,
            "repair",
            optional=("output", "diff", "setup"),
            **self._common(request, code),
            hypothesis=self._view.note(self._view.experiment).get("hypothesis", ""),
            diff="" if self._is_draft else clip(patch(base, code), MOST_DIFF),
            fault=crash.cause,
            output=crash.output,
            crashes=[str(each) for each in crashes[:-1]],
            left=self._options.repairs - len(crashes),
        )
        focus = [name for name, text in code.items() if name in crash.output or text != base.get(name)]
        return self._ask(fill, code, f"repair{len(crashes)}", focus, list(map(digest, versions)))[1]

    def draw_lesson(self, result: Evaluation) -> None:
        """Publish what the model makes of this experiment's validation."""
        view, briefing, note = self._view, self._briefing, self._view.note(self._view.experiment)
        before = briefing.attempt(briefing.start)
        gain = None
        if before["score"] is not None:
            gain = gain_over(view.history, result.scores, view.scores(briefing.start))
        earlier = [*briefing.attempts(of_this_trace=False), *briefing.attempts(of_this_trace=True)]
        prompt = self._prompts.fill(
            "lesson",
            optional=("earlier", "diff", "task", "output", "feedback"),
            task=clip(self._harness.task, _TASK_IN_A_LESSON),
            goal=self._campaign.goal,
            timeout=self._options.timeout,
            hypothesis=note["hypothesis"],
            diff=note["diff"],
            crashes=note.get("repaired", []),
            **briefing.output(view.experiment),
            seconds=note.get("seconds", 0),
            score=mean(result.scores),
            **briefing.measured(note.get("metrics", {}) | result.metrics),
            before=before["score"],
            earlier=earlier if view.history.inherits else [],
            metrics_before=before["metrics"],
            gain=gain if gain and gain.low is not None else None,
        )
        with suppress(OutOfBudget, PromptTooLong):  # the score stands without a lesson
            view.publish(lesson=clip(self._client.ask(prompt, name="lesson").text, MOST_PROSE))

    @property
    def _is_draft(self) -> bool:
        return self._harness.starts_from_nothing and self._briefing.start == self._briefing.first

    def _ask(
        self, fill: Callable[..., Prompt], code: Code, name: str, focus: Sequence[str], crashed: Sequence[str]
    ) -> tuple[str, Code]:
        def check(new: Code, is_last_try: bool) -> None:
            """A model that has run out of ideas wastes a run, but does not fail the campaign."""
            if (own := digest(new)) in crashed:
                raise Unusable("that version has crashed already.")
            earlier = self._briefing.first if own == digest(self._harness.original) else self._view.claim(own)
            if earlier != self._view.experiment and not is_last_try:
                raise Unusable(f"the same code has been tried before, as {earlier}. Try another idea.")

        project = self._harness.project
        return ask_for_code(
            self._client,
            fill,
            code,
            read_only=project.shown(),
            project=project,
            may_create=self._harness.may_create,
            check=check,
            name=name,
            tries=self._options.tries,
            focus=focus,
        )

    def _common(self, request: ProposeRequest | TrainRequest, code: Code) -> dict[str, Any]:
        """The values of both `propose` and `repair`."""
        harness, lines = self._harness, sum(text.count("\n") for text in code.values())
        return {
            "task": harness.task,
            "setup": harness.describe(request),
            "environment": describe_environment(
                self._options, harness.project, harness.command, self._campaign.resources.train
            ),
            "goal": self._campaign.goal,
            "constraints": self._briefing.constraints(),
            "timeout": self._options.timeout,
            "short": self._options.llm.context <= _SMALL_CONTEXT,
            "longest_reply": self._options.llm.longest_reply,
            "whole_file": len(code) == 1 and lines <= _SHORT_FILE,
            "markers": any(START in text for text in code.values()),
        }

    def _background(self, request: ProposeRequest) -> dict[str, Any]:
        options, briefing, history = self._options, self._briefing, self._view.history
        items = request.read_items() if self._campaign.data else []
        tried = list(map(item_text, trial_items(items, options.trial or options.show_items)))
        current, total = briefing.attempt(briefing.start), self._campaign.budget.experiments
        notes = options.knowledge
        values: dict[str, Any] = {
            "objectives": self._campaign.objectives,
            "knowledge": read_text(Path(notes), "workload.knowledge").strip() if notes else "",
            "items": trial_items(tried, options.show_items),
            "current": current,
            "score": current["score"],
            **briefing.output(briefing.start),
            "is_draft": self._is_draft,
            "parts": self._harness.parts,
            "left": max(total - history.usage.experiments, 0) if total and history.inherits else None,
            "rank": 1,
            **{name: [] for name in ("attempts", "elsewhere", "siblings", "other_attempts")},
            **dict.fromkeys(("last_id", "last_output", "other_code"), ""),
            "other": None,
        }
        if history.inherits:  # otherwise each sample is independent of the others
            values["attempts"] = briefing.attempts(of_this_trace=True)
            values["elsewhere"] = briefing.attempts(of_this_trace=False)
            values["siblings"], unstated = briefing.siblings()
            values["rank"] += unstated  # their prompts are nearly equal, so each is asked for another idea
            if last := briefing.last_discarded():
                values["last_id"] = last
                values["last_output"] = "\n".join(briefing.output(last).values()).strip()
        if len(request.parents) > 1:
            other = request.parents[1].name
            wins, losses = (
                briefing.wins(other, briefing.start, tried),
                briefing.wins(briefing.start, other, tried),
            )
            for side in (wins, losses):
                del side["examples"][options.show_items :]
            ours, theirs = (read_code(parent / "code") for parent in request.parents)
            values["other"] = briefing.attempt(other) | {"wins": wins, "losses": losses}
            values["other_code"] = listing(
                {name: text for name, text in theirs.items() if text != ours.get(name)}
            )
            values["other_attempts"] = briefing.line_of(other)
        return values
