"""The initial skill, a skill campaign and gepa on four intents of Banking77, with one model and equal calls.

    python benchmarks/skill/banking77.py ITEMS.jsonl FOLDER [--steps 3] [--items 24 24 60] [--no-gepa]

Each item has a `message` and its `team`. OPENAI_BASE_URL, OPENAI_API_KEY and OPENAI_MODEL name the model, and
gepa must be importable. Calls are those of the search, to the target and to the editing model together. gepa
ends the iteration in which it reaches our number. Each method chooses on the validation items and is scored
once on the test items. An interrupted campaign resumes from FOLDER.

Each team is one intent under a vaguer name. The prompt of `labels` was chosen on other messages of the same
intents. The intervals cover the choice of test items, not the variation between runs.
"""

import argparse
import json
import os
import random
from functools import cache
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory

from openai import OpenAI

from branchwork import api
from branchwork.statistics import paired_interval
from branchwork.workloads.skill.scoring import BUILT_IN

TARGET = {"temperature": 0, "max_tokens": 8}
EDITOR = {"temperature": 0.4, "max_tokens": 200}
GEPA_EDITOR = EDITOR | {"max_tokens": 1000}  # it writes a whole skill, where ours writes a few words
PROMPT = 'Message: "{message}"\nWhich team? One word.'
KNOWN = {}
"""The replies in our campaign. They are not asked for again, but count as calls when gepa uses them."""
is_right = BUILT_IN["exact"]


def write_campaign(folder, splits, initial, steps):
    (folder / "splits").mkdir(parents=True, exist_ok=True)
    for name, items in splits.items():
        (folder / f"splits/{name}.json").write_text(json.dumps(items))
    (folder / "SKILL.md").write_text(initial)
    small = {"context": 4096, "concurrency": 1}
    workload = {"kind": "skill", "prompt": PROMPT, "answer": "team", "labels": True}
    workload |= {"batch": 24, "final_edits": 4}
    campaign = {
        "name": "banking77",
        "data": {"split_dir": "splits"},
        "workload": workload | {"target": TARGET | small, "llm": EDITOR | small},
        "search": {"traces": 1, "parallel": 1},
        "budget": {"experiments": steps + 1},
    }
    (folder / "campaign.yaml").write_text(json.dumps(campaign))
    return folder / "campaign.yaml"


def complete(messages, options):
    with OpenAI(timeout=900) as client:
        reply = client.chat.completions.create(model=os.environ["OPENAI_MODEL"], messages=messages, **options)
    return reply.choices[0].message.content or ""


@cache
def target(skill, message):
    """As in a campaign, an identical call is made and counted once."""
    if (skill, message) in KNOWN:
        return KNOWN[skill, message]
    return complete([{"role": "system", "content": skill}, {"role": "user", "content": message}], TARGET)


def run_gepa(splits, initial, most_calls):
    """Its best skill, and the calls that it made."""
    import gepa
    from gepa.adapters.default_adapter.default_adapter import EvaluationResult

    reflections = []

    def reflect(prompt):
        reflections.append(prompt)
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        return complete(messages, GEPA_EDITOR)

    def score(item, reply):
        right = is_right(reply, item["answer"])
        return EvaluationResult(float(right), "Right." if right else f"The right answer is {item['answer']}.")

    def calls():
        return target.cache_info().misses + len(reflections)

    train, val = (
        [
            {"input": PROMPT.format(**item), "answer": item["team"], "additional_context": {}}
            for item in splits[name]
        ]
        for name in ("train", "val")
    )
    result = gepa.optimize(
        {"skill": initial},
        train,
        val,
        task_lm=lambda messages: target(*(message["content"] for message in messages)),
        evaluator=score,
        reflection_lm=reflect,
        max_metric_calls=100 * most_calls,  # ends a search that only repeats stored calls
        stop_callbacks=lambda state: calls() >= most_calls,
    )
    return result.best_candidate["skill"], calls()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--steps", type=int, default=3)
    parser.add_argument("--items", type=int, nargs=3, default=[24, 24, 60], help="train, val and test")
    parser.add_argument("--no-gepa", action="store_true")
    given = parser.parse_args()

    items = [json.loads(line) for line in given.file.read_bytes().splitlines()]
    items = list({item["message"]: item for item in items}.values())
    teams = ", ".join(sorted({item["team"] for item in items}))
    initial = f"Route the customer's message to one team: {teams}. Reply with the team's name only."
    random.Random(0).shuffle(items)
    sizes = zip(("train", "val", "test"), given.items, strict=True)
    splits = {name: [items.pop() for _ in range(size)] for name, size in sizes}

    store = given.folder / "store"
    status = api.run(write_campaign(given.folder, splits, initial, given.steps), store=store)
    stored = [json.loads(file.read_bytes()) for file in store.glob("campaigns/*/calls/**/*.json")]
    tested = {PROMPT.format(**item) for item in splits["test"]}
    calls = sum(call["messages"][-1]["content"] not in tested for call in stored)
    for call in stored:
        KNOWN[tuple(message["content"] for message in call["messages"])] = call["reply"].get("content", "")
    with TemporaryDirectory() as out:
        exported = api.export(status.name, Path(out, "winner"), store=store)
        winner = (exported / "checkpoint/SKILL.md").read_text().strip()
    print(f"our skill: {winner!r}")
    baseline = status.baselines["initial"]
    print(f"initial: test {baseline.score.mean:.3f}, 0 calls")
    print(
        f"ours: test {status.test_score:.3f}, {calls} calls; gain over initial: {baseline.gain}", flush=True
    )
    if not given.no_gepa:
        skill, calls = run_gepa(splits, initial, calls)
        print(f"gepa's skill: {skill!r}", flush=True)
        theirs, ours, before = (
            [float(is_right(target(text, PROMPT.format(**item)), item["team"])) for item in splits["test"]]
            for text in (skill, winner, initial)
        )
        gain = paired_interval(theirs, before)
        print(f"gepa: test {mean(theirs):.3f}, {calls} calls; gain over initial in {gain}")
        print(f"our lead over gepa is in {paired_interval(ours, theirs)}")


if __name__ == "__main__":
    main()
