"""How a request is cut into jobs. Neither mode nor workers has a say, so neither changes a result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product

from branchwork.metabbo.bench.request import BenchRequest, Mode
from branchwork.metabbo.contenders import Contender
from branchwork.metabbo.devices import require_device
from branchwork.metabbo.items import Item, runs_that_fit
from branchwork.metabbo.outcomes import Outcomes
from branchwork.metabbo.registry import check_objectives
from branchwork.metabbo.suites.lookup import problems_of
from branchwork.metabbo.suites.registry import suite_named
from branchwork.runtime.seeds import derive_seed
from branchwork.runtime.tensors import one_thread

RUNS_PER_JOB = 64
_PROBLEMS_PER_BATCH = 8


@dataclass(frozen=True)
class Job:
    """One optimizer on one problem for a block of runs, with all that another machine needs."""

    name: str
    contender: Contender
    item: Item
    runs: range
    budget: int
    seed: int
    device: str

    def execute(self) -> Outcomes:
        from branchwork.metabbo.runs import run

        require_device(self.device)
        # The kind and not the name: moving a checkpoint's folder changes nothing.
        seed = derive_seed(self.seed, self.contender.kind, *self.item.identity, self.runs.start)
        with one_thread():
            return run(
                self.contender.build(self.device),
                problems_of([self.item] * len(self.runs)),
                self.budget,
                seed,
                self.device,
                measure=suite_named(self.item.suite).measure,
            )


def plan(request: BenchRequest, contenders: Mapping[str, Contender]) -> list[Job]:
    """Divide a request into jobs, in the order of the result's rows."""
    items, suite = request.items(), suite_named(request.suite)
    for contender in contenders.values():
        check_objectives(contender.kind, items[0].objective_count)

    def blocks(item: Item) -> list[range]:
        size = runs_that_fit(RUNS_PER_JOB, item.dim, suite.tasks(item.function))
        return [range(request.runs)[first : first + size] for first in range(0, request.runs, size)]

    return [
        Job(name, contenders[name], item, runs, request.budget, request.seed, request.device)
        for name, item in product(request.optimizers, items)
        for runs in blocks(item)
    ]


def waves(jobs: Sequence[Job], mode: Mode) -> list[list[int]]:
    """The positions of the jobs that a mode hands to Ray together. One wave ends before the next begins."""
    batches = {
        item: n // _PROBLEMS_PER_BATCH for n, item in enumerate(dict.fromkeys(job.item for job in jobs))
    }
    together: dict[object, list[int]] = {}
    for position, job in enumerate(jobs):
        wave = {
            "serial": position,
            "batch": (job.name, job.runs, batches[job.item]),
            "problem-testrun": job.name,
            "baseline-problem": job.runs,
            "full": None,
        }[mode]
        together.setdefault(wave, []).append(position)
    return list(together.values())
