"""One step of training, after SkillOpt's ReflACT: roll out, reflect, aggregate, apply, and try the result.

The trial before validation is GEPA's. A step that finds no gain keeps its parent's skill, whose validation
is stored already, so that it costs nothing more and is no failure.

Applying edits, the schedule and the gate are tested against SkillOpt 0.2.0. These differences are deliberate:

- An edit whose target matches nothing goes back to the model. SkillOpt skips it, or appends an
  `insert_after`.
- An edit that reaches into a protected section is refused, where SkillOpt skips one that starts there.
- Front matter cannot be edited.
- The schedule runs over the budget's nearest limit, not over steps. For SkillOpt's `autonomous`, use
  `constant` with a large `edits`.
- SkillOpt has no trial on the batch, does not drop harmful edits, and by default does not gate a slow update.
- The gate compares one score. A scorer can mix hard and soft scores itself.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from math import fsum
from pathlib import Path
from typing import Any

from branchwork.ledger.view import CampaignView
from branchwork.llm import Client, NoUsableReply, Prompt, Prompts, Unusable
from branchwork.llm.prompts import clip
from branchwork.workloads.research.code import patch, plain
from branchwork.workloads.skill.document import Document, Edit, apply_edit, with_guidance
from branchwork.workloads.skill.labels import choose_labels, describing
from branchwork.workloads.skill.notes import Change, Note, rejected_edits
from branchwork.workloads.skill.options import SkillOptions
from branchwork.workloads.skill.replies import Rules, read_ranking
from branchwork.workloads.skill.rollouts import RollOut, Rollout
from branchwork.workloads.skill.scoring import answers_of, as_text, fields_of

PROMPTS = Path(__file__).with_name("prompts")
_MOST_SHOWN, _MOST_NOTED = 4000, 300


class Step:
    """`edit`, `slow_update` and `merge` each return the experiment's note, which holds its skill."""

    def __init__(
        self,
        options: SkillOptions,
        view: CampaignView,
        llm: Client,
        roll_out: RollOut,
        base: Document,
        batch: list[Any],
        rules: Rules,
    ) -> None:
        self._options, self._view, self._llm, self._roll_out = options, view, llm, roll_out
        self._base, self._batch, self._rules = base, batch, rules
        self._merit: Callable[[float], float] = view.history.merit
        self._fill = partial(Prompts(PROMPTS, options.prompts).fill, skill=base.body.strip())
        self._refusals: list[str] = []
        self._before = roll_out(base, batch)

    def edit(self, budget: int) -> Note:
        options, rejected = self._options, rejected_edits(self._view, self._base.body)
        usual = 1 if self._view.history.campaign.goal == "maximize" else 0
        solved = self._merit(usual if options.solved is None else options.solved)
        failures = [each for each in self._before if self._merit(each.score) < solved]
        successes = [each for each in self._before if self._merit(each.score) >= solved]
        if not failures:
            return self._kept(Note(), "it solved every item of the batch")
        if options.labels:
            return self._try_edits(Note(), self._describe_labels(failures, budget))
        failures.sort(key=lambda each: each.expected)  # a minibatch of like tasks suggests a rule
        size = options.minibatch
        minibatches = [
            (group is failures, group[start : start + size])
            for group in (failures, successes)
            for start in range(0, len(group), size)
        ]

        def reflect(number: int) -> list[Edit]:
            failed, rollouts = minibatches[number]
            prompt = self._fill(
                "reflect",
                optional=("rejected", "rollouts"),
                failed=failed,
                rollouts=list(map(_shown, rollouts)),
                rejected=rejected,
                budget=budget,
            )
            return self._ask_for_edits(prompt, f"reflect-{number}")

        replies = self._llm.each(reflect, range(len(minibatches)))
        votes = Counter(edit for edits in replies for edit in dict.fromkeys(edits))
        mending = {
            e for (failed, _), edits in zip(minibatches, replies, strict=True) if failed for e in edits
        }
        ordered = sorted(votes, key=lambda edit: (edit not in mending, -votes[edit]))
        return self._try_edits(Note(), self._best(ordered, mending, budget))

    def slow_update(self, earlier: Document) -> Note:
        then, note = self._roll_out(earlier, self._batch), Note(step="slow update")
        prompt = self._fill(
            "slow",
            optional=("improved", "regressed", "earlier"),
            earlier=earlier.body.strip(),
            improved=self._wins(self._before, then),
            regressed=self._wins(then, self._before),
        )

        def parse(reply: str) -> str:
            self._rules.check_new_text(reply)
            self._rules.check_length(body := with_guidance(self._base.body, reply))
            return body

        try:
            body = self._llm.ask_for(parse, prompt, name="slow", tries=self._options.tries)
        except NoUsableReply as error:
            return self._kept(note, str(error))
        return self._trial(note, self._base.with_body(body))

    def merge(self, other: Document) -> Note:
        theirs, budget = self._roll_out(other, self._batch), self._options.edits
        prompt = self._fill(
            "merge",
            optional=("wins", "losses", "rejected"),
            other=other.body.strip(),
            wins=self._wins(self._before, theirs),
            losses=self._wins(theirs, self._before),
            rejected=rejected_edits(self._view, self._base.body),
            budget=budget,
        )
        edits = list(dict.fromkeys(self._ask_for_edits(prompt, "merge")))
        return self._try_edits(Note(step="merge"), self._best(edits, set(), budget))

    def _describe_labels(self, failures: list[Rollout], budget: int) -> list[Edit]:
        """The editing model sees the items' fields alone: a small one would obey the prompt around them."""
        options, body, fields = self._options, self._base.body, fields_of(self._options.prompt)
        inputs: dict[str, list[str]] = defaultdict(list)
        missed: list[str] = []
        for item, rollout in zip(self._batch, self._before, strict=True):
            for label in answers_of(item, options.answer):
                inputs[label].append(clip(" ".join(as_text(item[f]).strip() for f in fields), _MOST_SHOWN))
                missed += [label] * (rollout in failures)

        def describe(label: str) -> Edit | None:
            shown = inputs[label][: options.minibatch]
            prompt = self._fill("label", optional=("inputs",), label=label, inputs=shown)
            parse, name = self._rules.read_description, f"label-{list(inputs).index(label)}"
            try:
                subject = self._llm.ask_for(parse, prompt, name=name, tries=options.tries, cut_off_ok=True)
            except NoUsableReply as error:
                self._refusals.append(str(error))
                return None
            return describing(body, label, subject)

        edits = self._llm.each(describe, choose_labels(body, inputs, missed, budget))
        return [edit for edit in edits if edit and edit.content != edit.target]

    def _ask_for_edits(self, prompt: Prompt, name: str) -> list[Edit]:
        usable: list[Edit] = []
        parse = partial(self._rules.read_edits, usable=usable)
        try:
            return self._llm.ask_for(parse, prompt, name=name, tries=self._options.tries, cut_off_ok=True)
        except NoUsableReply as error:
            self._refusals.append(str(error))
            return usable

    def _best(self, edits: list[Edit], mending: set[Edit], budget: int) -> list[Edit]:
        """The model ranks the edits if there are too many. If it cannot, their order stands."""
        if len(edits) > budget:
            listed = [{"text": str(edit), "mends": edit in mending} for edit in edits]
            prompt = self._fill("rank", edits=listed, budget=budget)
            parse = partial(read_ranking, count=len(edits))
            with suppress(NoUsableReply):
                places = self._llm.ask_for(parse, prompt, name="rank", tries=self._options.tries)
                edits = [edits[place] for place in places]
        return edits[:budget]

    def _applied(self, edits: Sequence[Edit]) -> tuple[Document, list[Edit]]:
        """An edit is left out if an earlier one took its target, or the room that it needs."""
        body, applied = self._base.body, []
        for edit in edits:
            with suppress(Unusable):
                self._rules.check_length(edited := apply_edit(body, edit))
                body = edited
                applied.append(edit)
        return self._base.with_body(body), applied

    def _try_edits(self, note: Note, proposed: list[Edit]) -> Note:
        candidate, edits = self._applied(proposed)
        if not edits:
            return self._kept(note, min(self._refusals, default="the model proposed no edit"))
        kept = self._without_harmful(candidate, edits) if self._options.ablate and len(edits) > 1 else edits
        candidate, kept = self._applied(kept)
        return self._trial(note.replace(edits=kept, dropped=[e for e in edits if e not in kept]), candidate)

    def _without_harmful(self, candidate: Document, edits: list[Edit]) -> list[Edit]:
        """If an item broke, each edit in turn is dropped if the changed items score better without it."""
        after = self._roll_out(candidate, self._batch)
        if not self._ahead(self._before, after):
            return edits
        changed = [n for n, (a, b) in enumerate(zip(self._before, after, strict=True)) if a.score != b.score]
        items, best, kept = [self._batch[n] for n in changed], self._total([after[n] for n in changed]), edits
        for edit in edits:
            fewer = [other for other in kept if other != edit]
            if fewer and (total := self._total(self._roll_out(self._applied(fewer)[0], items))) > best:
                best, kept = total, fewer
        return kept

    def _trial(self, note: Note, candidate: Document) -> Note:
        after, name = self._roll_out(candidate, self._batch), Path(self._options.skill).name
        note = note.replace(
            diff=patch({name: plain(self._base.text)}, {name: plain(candidate.text)}),
            tried=len(after),
            mended=[_change(before, now) for now, before in self._ahead(after, self._before)],
            broke=[_change(before, now) for before, now in self._ahead(self._before, after)],
        )
        if self._total(after) <= self._total(self._before):
            return self._kept(note, "the change gained nothing on the batch, so it was not validated")
        return note.replace(skill=candidate.text)

    def _kept(self, note: Note, reason: str) -> Note:
        print(f"the skill stays as it is: {reason}", flush=True)
        return note.replace(skill=self._base.text, unchanged=reason)

    def _total(self, rollouts: Sequence[Rollout]) -> float:
        return self._merit(fsum(each.score for each in rollouts))

    def _ahead(self, ours: Sequence[Rollout], theirs: Sequence[Rollout]) -> list[tuple[Rollout, Rollout]]:
        return [(a, b) for a, b in zip(ours, theirs, strict=True) if self._merit(a.score - b.score) > 0]

    def _wins(self, ours: Sequence[Rollout], theirs: Sequence[Rollout]) -> list[dict[str, Any]]:
        pairs = self._ahead(ours, theirs)[: self._options.minibatch]
        return [_shown(won) | {"worse_reply": clip(lost.reply, _MOST_SHOWN)} for won, lost in pairs]


def _shown(rollout: Rollout) -> dict[str, Any]:
    fields = rollout.model_dump(exclude={"fault"})
    return {
        name: clip(value, _MOST_SHOWN) if isinstance(value, str) else value for name, value in fields.items()
    }


def _change(before: Rollout, after: Rollout) -> Change:
    task, then, now = (clip(text, _MOST_NOTED) for text in (before.task, before.reply, after.reply))
    return Change(task=task, before=then, after=now)
