"""The default search beside its peers, and beside itself with one part switched off.

python benchmarks/search/compare.py peers   # about 4 minutes
python benchmarks/search/compare.py parts   # about 4 minutes
python benchmarks/search/compare.py slots   # about 3 minutes

Add --tuning to try out a change. It uses other seeds, no test row that is reported, and no kept-out task.

An experiment is one unit of training, and except in `slots` they run one at a time. The gains of two parts
are too small to show on the default seeds. They need
`parts --tuning --seeds 64 --only "no forecast" "no changes to params"`.
"""

import argparse
import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any
from unittest.mock import patch

import numpy as np
from in_process import Outcome, campaign_loss, run_campaign
from peers import NEED_PARENTS, PEERS, Trainer
from training import KEPT_OUT, TUNED, Task

from branchwork.agents import auto
from branchwork.ledger.experiments import by_merit
from branchwork.search import Child, Decision, Merge, SearchView, adaptive
from branchwork.statistics import mean_interval

BUDGETS = (24, 96)


def change(ours: list[float], theirs: list[float]) -> str:
    """The mean log ratio of the losses, seed by seed, in percent with its 95% interval."""
    ratios = np.log(ours) - np.log(theirs)
    low, high = mean_interval(ratios.tolist()) or (np.nan, np.nan)
    return "{:+.1f}% [{:+.1f}, {:+.1f}]".format(*100 * np.expm1([ratios.mean(), low, high]))


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def peers(tasks: Mapping[str, type[Task]], seeds: range, tuning: bool) -> None:
    """Each cell is a median test loss. The best peer is the one with the lowest geometric mean."""
    ranks: dict[str, list[Any]] = {"tuned": [], "kept out": []}
    row("task", "budget", "default", *PEERS, "against the best peer")
    for name, kind in tasks.items():
        made = {seed: kind(seed, tuning=tuning) for seed in seeds}
        for budget in BUDGETS:
            losses = {"default": [campaign_loss(task, budget, seed) for seed, task in made.items()]}
            for peer, search in PEERS.items():
                for seed, task in made.items() if kind.inherits or peer not in NEED_PARENTS else ():
                    search(trainer := Trainer(task, budget, seed))
                    losses.setdefault(peer, []).append(trainer.test_loss())
            best = min(losses.keys() & PEERS, key=lambda peer: np.log(losses[peer]).mean())
            medians = (
                f"{np.median(losses[each]):.4g}" if each in losses else "" for each in ("default", *PEERS)
            )
            row(name, budget, *medians, f"{best} {change(losses['default'], losses[best])}")
            if kind.inherits:
                places = np.array(list(losses.values())).argsort(axis=0).argsort(axis=0) + 1
                ranks["kept out" if name in KEPT_OUT else "tuned"].append(places.mean(axis=1))
    for group, means in ranks.items():
        if means:
            row(f"mean rank, {group}", "", *np.mean(means, axis=0).round(2), "")


@contextmanager
def with_merges() -> Iterator[None]:
    """Whenever a trace goes back to its best, that is averaged with the best of all others."""
    plain = adaptive.Adaptive.decide

    def merging(strategy: adaptive.Adaptive, view: SearchView) -> Decision:
        if not isinstance(decision := plain(strategy, view), Child):
            return decision
        trace = view.traces[view.experiments[decision.parent].proposal.trace]
        if not trace.since_head or trace.head.id != decision.parent:
            return decision
        others = (each for each in view.experiments.values() if view.can_win(each) and each is not trace.head)
        return Merge(decision.parent, max(others, key=by_merit).id)

    with patch.object(adaptive.Adaptive, "decide", merging):
        yield


PARTS: dict[str, tuple[Callable[[], AbstractContextManager[Any]], dict[str, Any]]] = {
    "three roots": (lambda: patch.object(adaptive, "_roots", lambda *_: 3), {}),
    "no halving": (lambda: patch.object(adaptive, "FIRST_SURVIVORS", 0), {}),
    "no forecast": (lambda: patch.object(adaptive, "HORIZON", 0), {}),
    "no going on past the best": (lambda: patch.object(adaptive, "PATIENCE", 0), {}),
    "no changes to params": (lambda: patch.object(auto.Auto, "_near", lambda _, x, context: iter([x])), {}),
    "merges added": (with_merges, {}),
    "agent: sobol": (nullcontext, {"agent": "sobol"}),
    "agent: sobol, traces: 3": (nullcontext, {"agent": "sobol", "search": {"traces": 3}}),
}


def parts(tasks: Mapping[str, type[Task]], seeds: range, tuning: bool) -> None:
    """Each cell is the change in test loss over all tuned tasks that inherit."""
    made = [(kind(seed, tuning=tuning), seed) for kind in TUNED.values() if kind.inherits for seed in seeds]

    def losses(budget: int, **keys: Any) -> list[float]:
        share = seeds[: len(seeds) * BUDGETS[0] // budget]  # the same compute for each budget
        return [campaign_loss(task, budget, seed, **keys) for task, seed in made if seed in share]

    default = {budget: losses(budget) for budget in BUDGETS}
    row("change", *BUDGETS)
    for name, (switched, keys) in PARTS.items():
        with switched():
            row(name, *(change(losses(budget, **keys), default[budget]) for budget in BUDGETS))


def slots(tasks: Mapping[str, type[Task]], seeds: range, tuning: bool) -> None:
    """Four slots against one: the change in test loss, and the share of the simulated time that they take."""
    budgets = (
        ({"experiments": BUDGETS[0]}, seeds),
        ({"experiments": BUDGETS[1]}, seeds[: len(seeds) // 3]),
        ({"time": "16s"}, seeds[: len(seeds) // 2]),
    )
    row("tasks", "budget", "four slots", "loss", "time")
    for group, names in (("tuned", TUNED), ("kept out", KEPT_OUT)):
        kinds = [kind for name, kind in tasks.items() if name in names and kind.inherits]
        for budget, share in budgets if kinds else ():
            made = [(kind(seed, tuning=tuning), seed) for kind in kinds for seed in share]
            serial = [run_campaign(task, seed, 1, budget=budget) for task, seed in made]
            for parallel in (None,) if "time" in budget else (None, 4):
                search = {"traces": None, "parallel": parallel}
                wide = [run_campaign(task, seed, 4, budget=budget, search=search) for task, seed in made]
                row(
                    group, budget, f"parallel: {parallel}" if parallel else "default", *_against(wide, serial)
                )


def _against(ours: list[Outcome], theirs: list[Outcome]) -> tuple[str, str]:
    (losses, times), (their_losses, their_times) = zip(*ours, strict=True), zip(*theirs, strict=True)
    shares = np.divide(times, their_times)
    low, high = mean_interval(shares.tolist()) or (np.nan, np.nan)
    return change(list(losses), list(their_losses)), f"{shares.mean():.2f} [{low:.2f}, {high:.2f}]"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["peers", "parts", "slots"])
    parser.add_argument("--seeds", type=int, default=16)
    parser.add_argument("--tuning", action="store_true")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS, help="for `parts`: these rows")
    arguments = parser.parse_args()
    PARTS = {name: PARTS[name] for name in arguments.only}
    logging.disable(logging.WARNING)
    np.seterr(all="ignore")  # training may diverge
    first = 100 if arguments.tuning else 0
    {"peers": peers, "parts": parts, "slots": slots}[arguments.table](
        TUNED if arguments.tuning else TUNED | KEPT_OUT,
        range(first, first + arguments.seeds),
        arguments.tuning,
    )
