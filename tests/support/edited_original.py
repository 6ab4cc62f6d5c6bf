"""Simulated campaigns in which an edit competes with the user's original, up to the final test."""

import random

from branchwork.campaign import loop
from branchwork.campaign.final_test import final_test
from branchwork.ledger.log import Ledger
from branchwork.report.status import status_of
from branchwork.store.results import StageResult
from branchwork.workloads import Plan
from support.simulation import ScriptedStages, Simulation

RESEARCH = Plan(stages=("propose", "train", "evaluate"), starts_from_original=True, confirms_gains=True)
SELF_SCORED = Plan(**vars(RESEARCH) | {"scores_itself": True})
SKILL = Plan(starts_from_original=True)
ORIGINAL, EDIT = "e0001", "e0002"


def scores(level, seed=None, spread=0.1, items=12):
    luck = 0 if seed is None else random.Random(seed).gauss(0, spread)
    return [level + luck + item / 100 for item in range(items)]


def run(store, answer, plan=RESEARCH, experiments=2, test="held-out", seconds=0, **fields):
    """`answer(experiment, request)` scores an evaluation. Returns the status, and the requests for those."""
    asked = []
    fields = {"budget": {"experiments": experiments}, "confirm": None, "search": {"traces": 1}} | fields
    simulation = Simulation(store, plan=plan, **fields)
    object.__setattr__(simulation.setup, "final_test", test)

    def stage(request):
        if request.method != "evaluate":
            return StageResult()
        asked.append(request)
        simulation.pass_time(seconds)
        return answer(request.experiment[:5], request)

    with simulation:
        simulation.driver.clock.start = lambda: None
        stages = ScriptedStages(store, stage, parallel=1)
        loop.search(simulation.driver, stages)
        final_test(simulation.driver, stages)
        simulation.driver.finish()
    return status_of(store, history_in(store, simulation.setup.campaign.name)), asked


def history_in(store, name="trial"):
    return Ledger(store, name).read().history


def overfitted(id, request):
    return scores((id == EDIT) * (-1 if request.stage == "test" else 1))


def in_doubt(id, request):
    """Under a budget of 35 s, with 10 s a run, the edit is left pending."""
    return scores(5 * (id == EDIT), request.seed)
