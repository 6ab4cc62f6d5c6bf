"""Calls in flight during a skill campaign's rollouts, against a scripted server that takes 1 s a call.

    python benchmarks/skill/concurrency.py

The figure is the mean over time, from the first call of the validation to the start of its last call.
Beside it stands the bare openai client in 32 threads, which shows what the machine allows.
It exits with 1 if fewer than 28 of `concurrency: 32` were in flight.
"""

import json
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from branchwork import api
from branchwork.runtime.environment import variables

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))
from support.model_server import ModelServer

CONCURRENCY, BAR, ITEMS = 32, 28, 320
BARE = f"""
import concurrent.futures, openai
create = openai.OpenAI().chat.completions.create
def ask(number):
    messages = [{{"role": "user", "content": f"val {{number}}"}}]
    return list(create(model="scripted", messages=messages, max_tokens=8, stream=True))
list(concurrent.futures.ThreadPoolExecutor({CONCURRENCY}).map(ask, range({ITEMS})))
"""


def in_flight(spans):
    first, last = min(spans)[0], max(spans)[0]
    return sum(min(end, last) - start for start, end in spans) / (last - first)


def main() -> int:
    spans = []

    def script(call):
        time.sleep(1)
        if call.last.startswith("val"):
            spans.append((call.time, time.monotonic()))
        return "yes"

    with TemporaryDirectory() as name, ModelServer(script) as server, variables(server.variables):
        folder = Path(name)
        (folder / "splits").mkdir()
        for split, count in {"train": 1, "val": ITEMS, "test": 1}.items():
            items = [{"question": f"{split} {number}", "answer": "yes"} for number in range(count)]
            (folder / f"splits/{split}.json").write_text(json.dumps(items))
        (folder / "SKILL.md").touch()
        workload = {"kind": "skill", "target": {"concurrency": CONCURRENCY, "temperature": 0}}
        campaign = {"name": "calls", "data": {"split_dir": "splits"}, "workload": workload}
        (folder / "campaign.yaml").write_text(json.dumps(campaign | {"budget": {"experiments": 1}}))
        api.run(folder / "campaign.yaml", store=folder / "store")
        ours = in_flight(spans)
        spans.clear()
        subprocess.run([sys.executable, "-c", BARE], check=True)
    print(f"of {CONCURRENCY} calls in flight: a campaign {ours:.1f}, the bare client {in_flight(spans):.1f}")
    return int(ours < BAR)


if __name__ == "__main__":
    sys.exit(main())
