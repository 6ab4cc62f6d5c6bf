"""What the report costs at the end of a run, and how long a large campaign takes to open in Chromium.

    python benchmarks/report.py [--experiments 10000] [--store DIR]

The ledgers hold made-up scores, metrics and curves, for six parameters. Opening runs from navigation, in a
new tab, to the first frame after the page has loaded. The exit status is 1 if opening the large
campaign costs over 2 CPU s in the server and the tab together.
"""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean, median

from branchwork.config.space import active
from branchwork.ledger.events import Estimate, Proposed, Recorded
from branchwork.ledger.log import Ledger
from branchwork.report.page import save_report
from branchwork.store import open_store

sys.path.append(str(Path(__file__).parent.parent / "tests"))

from support.browser import chromium
from support.serving import serving
from support.simulation import MemoryStore, Simulation
from support.watched import SPACE, training

OPENING_LIMIT, REPEATS, TRACES = 2, 3, 4
SIX_PARAMETERS = SPACE | {"layers": {"low": 1, "high": 6, "type": "int"}, "batch": {"choices": [16, 32, 64]}}
SECONDS_TO_NEXT_FRAME = """new Promise(done =>
    requestAnimationFrame(() => setTimeout(() => done(performance.now() / 1000))))"""
AT_THE_END_OF_A_RUN = """
import sys, time
import branchwork.campaign.loop
from branchwork.api.session import read_campaign
store, history = read_campaign("small", sys.argv[1])
start = time.process_time()
from branchwork.report.page import save_report
save_report(store, history)
print(time.process_time() - start)
"""


def write_campaign(folder: Path, name: str, experiments: int) -> None:
    """Through memory, since a store on disk flushes every entry. One that is there already is kept."""
    if (folder / "campaigns" / name).exists():
        return
    memory, rng = MemoryStore(), random.Random(0)
    fields = {"space": SIX_PARAMETERS, "search": {"traces": TRACES}, "budget": {"experiments": experiments}}
    with Simulation(memory, name=name, **fields) as simulation:
        history, outcome = simulation.history, training(memory, name)
        space = history.campaign.space
        for n in range(experiments):
            head = history.traces[n % TRACES].head if n >= TRACES else None
            params = active(space, {name: axis.from_unit(rng.random()) for name, axis in space.items()})
            place = {"id": f"e{n + 1:04}", "trace": n % TRACES, "parents": (head.id,) if head else ()}
            proposal = Proposed(**place, params=params, seed=n, source="random")
            if isinstance(result := outcome(proposal), str):
                recorded = Recorded(id=proposal.id, status="failed", error=result)
            else:
                score = fmean(result.scores)
                gain = score - (head.result.score if head else 0)
                recorded = Recorded(
                    id=proposal.id,
                    status="accepted" if gain > 0 else "rejected",
                    score=score,
                    gain=Estimate(mean=gain, low=gain - 0.01, high=gain + 0.01),
                    metrics=result.metrics,
                )
            for event in (proposal, recorded):
                simulation.pass_time(5)
                simulation.driver.study.write(lambda _, event=event: event)
    for key, value in memory.values.items():
        if not key.endswith("log.txt"):
            (folder / key).parent.mkdir(parents=True, exist_ok=True)
            (folder / key).write_bytes(value)


def time_opening(browser, url: str) -> tuple[float, float, float]:
    """Wall seconds, and the CPU seconds of this process, which is the server, and of the tab's."""
    with browser.new_page() as page:
        start = time.process_time()
        page.goto(url, timeout=0)
        wall, server = page.evaluate(SECONDS_TO_NEXT_FRAME), time.process_time() - start
        devtools = page.context.new_cdp_session(page)
        devtools.send("Performance.enable")
        metrics = devtools.send("Performance.getMetrics")["metrics"]
    return wall, server, next(metric["value"] for metric in metrics if metric["name"] == "ProcessTime")


def show(what: str, timings: list[tuple[float, float, float]]) -> float:
    wall, server, tab = map(median, zip(*timings, strict=True))
    print(f"{what}: {server:.2f} CPU s in the server, {tab:.2f} in the tab; {wall:.2f} s on the clock")
    return server + tab


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--experiments", type=int, default=10_000)
    parser.add_argument("--store", type=Path, help="keep the campaigns here, for the next time")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        folder, name = args.store or Path(scratch), f"large-{args.experiments}"
        write_campaign(folder, "small", 200)
        command = [sys.executable, "-c", AT_THE_END_OF_A_RUN, folder]
        cost = median(float(subprocess.check_output(command)) for _ in range(REPEATS))
        print(f"the report of 200 experiments, with its imports: {cost:.2f} CPU s")

        write_campaign(folder, name, args.experiments)
        store = open_store(folder)
        file = Path(save_report(store, Ledger.of(store, name, packed=True).history))
        print(f"the report of {args.experiments:,} experiments: {file.stat().st_size / 1e6:.1f} MB")
        with serving(store) as url, chromium() as browser:
            show("as a file", [time_opening(browser, file.as_uri()) for _ in range(REPEATS)])
            live = f"{url}/campaigns/{name}"
            first = show("served, with the ledger still unread", [time_opening(browser, live)])
            later = show("served", [time_opening(browser, live) for _ in range(REPEATS)])
    sys.exit(max(first, later) > OPENING_LIMIT)


if __name__ == "__main__":
    main()
