"""How long the report of a large campaign takes to make, and to open in Chromium.

    python benchmarks/report.py [--experiments 1000] [--out FILE]

The real driver writes the ledger, with made-up scores. Opening runs from navigation, in a new tab, to the
first frame after the page has loaded. The exit status is 1 above 3 s.
"""

import argparse
import random
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from branchwork.report.page import render_report
from branchwork.search.events import Proposed

sys.path.append(str(Path(__file__).parent.parent / "tests"))

from support.browser import chromium
from support.simulation import MemoryStore, Simulation

LIMIT_SECONDS = 3
SPACE = {
    "lr": {"low": 1e-5, "high": 1e-1, "log": True},
    "weight_decay": {"low": 1e-6, "high": 1e-2, "log": True},
    "dropout": {"low": 0, "high": 0.5},
    "layers": {"low": 1, "high": 6, "type": "int"},
    "batch_size": {"choices": [16, 32, 64, 128]},
    "activation": {"choices": ["relu", "tanh", "gelu"]},
}
SECONDS_TO_NEXT_FRAME = """new Promise(done =>
    requestAnimationFrame(() => setTimeout(() => done(performance.now() / 1000))))"""


def outcome(proposal: Proposed) -> list[float] | str:
    """One in ten fails with a long log. The others improve as the campaign goes on."""
    rng = random.Random(proposal.seed)
    if rng.random() < 0.1:
        return "train exited with status 1\n" + "  a line of the traceback\n" * 40 + "ValueError: diverged"
    level = 0.9 - int(proposal.id[1:]) ** -0.3 / 2 - proposal.params["dropout"] * rng.random() / 2
    return [rng.gauss(level, 0.03) for _ in range(4)]


def time_opening(browser, file: Path) -> tuple[float, float]:
    """Wall seconds, and the CPU seconds of the tab's process, which a busy machine changes little."""
    with browser.new_page() as page:
        page.goto(file.as_uri())
        wall = page.evaluate(SECONDS_TO_NEXT_FRAME)
        devtools = page.context.new_cdp_session(page)
        devtools.send("Performance.enable")
        metrics = devtools.send("Performance.getMetrics")["metrics"]
    return wall, next(metric["value"] for metric in metrics if metric["name"] == "ProcessTime")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--experiments", type=int, default=1000)
    parser.add_argument("--out", type=Path, help="keep the report here")
    args = parser.parse_args()

    store, budget = MemoryStore(), {"experiments": args.experiments}
    with Simulation(store, space=SPACE, search={"traces": 4}, budget=budget) as simulation:
        simulation.search(outcome, parallel=8, seconds=10).conclude()
    start = time.process_time()
    html = render_report(store, simulation.history).encode()
    spent = time.process_time() - start
    print(f"{args.experiments:,} experiments: {len(html) / 1e6:.1f} MB, made in {spent:.2f} CPU s")

    with tempfile.TemporaryDirectory() as scratch, chromium() as browser:
        report = (args.out or Path(scratch, "report.html")).absolute()
        report.write_bytes(html)
        walls, cpus = zip(*(time_opening(browser, report) for _ in range(5)), strict=True)
    print(f"opens in {median(walls):.2f} s and {median(cpus):.2f} CPU s; slowest of 5: {max(walls):.2f} s")
    sys.exit(max(walls) > LIMIT_SECONDS)


if __name__ == "__main__":
    main()
