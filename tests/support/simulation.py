"""Campaigns driven by the real loop, with made-up scores in place of steps."""

import hashlib
import random
from contextlib import ExitStack
from pathlib import Path

from branchwork.campaign import loop
from branchwork.campaign.final_test import final_test
from branchwork.campaign.prepare import Setup
from branchwork.campaign.requests import stage_request
from branchwork.campaign.stages import Ended
from branchwork.campaign.takeover import take_over, take_over_to_rerun
from branchwork.config.campaign import Campaign
from branchwork.config.settings import Settings
from branchwork.execution.request import stored_answer
from branchwork.store.results import StageResult, save_result
from branchwork.study.advice.advisor import Advisor
from branchwork.workloads import Plan

USUAL_PLAN = Plan()
DEFAULTS = {
    "name": "trial",
    "workload": {"kind": "command", "run": ["true"]},
    "space": {"x": {"low": 0, "high": 1}},
    "agent": "random",
    "budget": {"experiments": 12},
    "confirm": 0,
}


def make_setup(store, *, splits=None, code="first", folder=None, plan=USUAL_PLAN, **fields):
    """`fields` are the keys of a campaign file. `code` is the version of every run.

    There are three fixed traces unless `search` says otherwise; `"traces": None` is the adaptive search.
    """
    search = {"traces": 3} | fields.get("search", {})
    campaign = Campaign.model_validate(DEFAULTS | fields | {"search": search})
    return Setup(
        campaign=campaign,
        folder=Path.cwd(),
        settings=Settings(store=store.url),
        store=store,
        plan=plan,
        splits=splits,
        advisor=Advisor(campaign, store, folder),
        executors={},
        code=code,
    )


def noisy_scores(proposal):
    rng = random.Random(proposal.seed)
    level = rng.random()
    return [level + rng.gauss(0, 0.05) for _ in range(8)]


def as_result(outcome):
    """`outcome` is a list of scores, the text of an error, or a result already."""
    if isinstance(outcome, StageResult):
        return outcome
    return StageResult(error=outcome) if isinstance(outcome, str) else StageResult(scores=outcome)


class ScriptedStages:
    """Runs the loop's stages in this process. `answer(request)` gives what `as_result` takes.

    An experiment stays in flight until the loop has nothing else to do. Then `pick` chooses which one ends.
    """

    def __init__(self, store, answer, parallel=2, pick=lambda ids: ids[0]):
        self.store, self.answer, self.parallel, self.pick = store, answer, parallel, pick
        self.running = {}

    def slots(self, campaign):
        return self.parallel

    def submit(self, request):
        self.running[request.experiment] = request

    def wait(self, seconds):
        if not seconds:
            return [
                self._end(id) for id, request in list(self.running.items()) if request.method != "evaluate"
            ]
        return [self._end(self.pick(list(self.running)))]

    def stop(self, request):
        self.store.put(request.place.stop, b"")

    def record(self, write):
        write()

    def _end(self, id):
        request = self.running.pop(id)
        if result := stored_answer(self.store, request):
            return Ended(request, result)
        result = as_result(self.answer(request)).replace(request=request.digest, code=request.code)
        return Ended(request, save_result(self.store, request.place, result))


class Simulation(ExitStack):
    """Holds the campaign inside `with`. Left before `conclude`, the campaign is as after a kill."""

    def __init__(self, store, extension=None, **fields):
        super().__init__()
        self.store, self.setup, self._extension = store, make_setup(store, **fields), extension
        self.listener = lambda history, event: None

    def __enter__(self):
        self.driver = self.enter_context(take_over(self.setup, self._listen, self._extension))
        self.history = self.driver and self.driver.history
        return self

    def _listen(self, history, event):
        self.listener(history, event)

    def propose(self):
        id = self.driver.propose()
        return id and self.history.proposal(id)

    def request(self, id, stage):
        return stage_request(self.setup, self.history, id, stage)

    def finish(self, id, outcome):
        """Record one experiment, for a test of a single decision."""
        request = self.request(id, "val")
        result = save_result(self.store, request.place, as_result(outcome).replace(request=request.digest))
        recorded = self.driver.record(id, result)
        self.setup.advisor.observe(self.history)
        return recorded

    def pass_time(self, seconds):
        self.driver.clock._before += seconds

    def search(self, outcome=noisy_scores, parallel=2, seconds=0, **options):
        """Spend the budget, each record `seconds` after the last. `outcome` is given the proposal."""

        def answer(request):
            if request.method != "evaluate":
                return StageResult()
            self.pass_time(seconds)
            return outcome(self.history.proposal(request.experiment))

        self.driver.clock.start = lambda: None  # only `seconds` pass
        loop.search(self.driver, ScriptedStages(self.store, answer, parallel, **options))
        return self

    def conclude(self, scores=(0.5, 0.7), baselines=None, again=None):
        """The winner gets `scores` on the test split. `again(id)` gives a second validation."""

        def answer(request):
            if request.stage == "test":
                return StageResult(scores=scores, baselines=baselines or {})
            first = self.history.experiments[request.experiment].result.score
            return again(request.experiment) if again else [first]

        final_test(self.driver, ScriptedStages(self.store, answer))
        self.driver.finish()
        return self


def rerun(store, original, token, outcome=noisy_scores, **fields):
    """Returns the history afterwards."""
    with take_over_to_rerun(make_setup(store, **fields), lambda *_: None, original, token) as (driver, id):

        def answer(request):
            return outcome(driver.history.reruns[id]) if request.method == "evaluate" else StageResult()

        loop.rerun(driver, ScriptedStages(store, answer), id)
        return driver.history


class MemoryStore:
    """For property tests, which write thousands of ledgers. It holds no files."""

    url = "memory"

    def __init__(self):
        self.values = {}
        self.get, self.put = self.values.get, self.values.__setitem__

    def create(self, key, value):
        return self.values.setdefault(key, value) == value

    def keys(self, prefix, after=""):
        start = f"{prefix}/"
        return sorted(key for key in list(self.values) if key.startswith(start) and key > after)

    def folders(self, prefix):
        below = (key.removeprefix(f"{prefix}/").partition("/") for key in self.keys(prefix))
        return sorted({name for name, slash, _ in below if slash})

    def delete(self, prefix):
        for key in [prefix, *self.keys(prefix)]:
            self.values.pop(key, None)

    def sha256(self, key):
        return hashlib.sha256(self.values[key]).hexdigest() if key in self.values else None

    def size(self, key):
        return len(self.values[key]) if key in self.values else None
