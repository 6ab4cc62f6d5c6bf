"""Campaigns driven by the real driver, with made-up scores in place of steps."""

import random
from contextlib import ExitStack
from pathlib import Path

from branchwork.agents.advisor import Advisor
from branchwork.config.campaign import Campaign
from branchwork.config.settings import Settings
from branchwork.driving.driver import take_over
from branchwork.driving.job import Job
from branchwork.search.results import StepResult, save_result
from branchwork.search.schedulers import build_scheduler

DEFAULTS = {
    "name": "trial",
    "workload": {"kind": "command", "run": ["true"]},
    "space": {"x": {"low": 0, "high": 1}},
    "agent": "random",
    "budget": {"experiments": 12},
}


def make_job(store, *, splits=None, code="first", **fields):
    """`fields` are the keys of a campaign file."""
    campaign = Campaign.model_validate(DEFAULTS | fields)
    scheduler, advisor = build_scheduler(campaign.search.scheduler), Advisor(campaign, store, None)
    return Job(campaign, Path.cwd(), Settings(store=store.url), store, splits, scheduler, advisor, code)


def noisy_scores(proposal):
    rng = random.Random(proposal.seed)
    level = rng.random()
    return [level + rng.gauss(0, 0.05) for _ in range(8)]


class Simulation(ExitStack):
    """Holds the campaign inside `with`. Left before `conclude`, the campaign is as after a kill."""

    def __init__(self, store, extension=None, **fields):
        super().__init__()
        self.store, self.job, self._extension = store, make_job(store, **fields), extension

    def __enter__(self):
        self.driver = self.enter_context(take_over(self.job, lambda *_: None, self._extension))
        self.history = self.driver and self.driver.history
        return self

    def propose(self):
        id = self.driver.propose()
        return id and self.history.proposals[id]

    def finish(self, id, outcome):
        """`outcome` is a list of scores, or the text of an error."""
        result = StepResult(error=outcome) if isinstance(outcome, str) else StepResult(scores=outcome)
        save_result(self.store, self.driver.request(id, "val").place, result)
        recorded = self.driver.record(id, result)
        self.job.advisor.observe(self.history)
        return recorded

    def pass_time(self, seconds):
        self.driver._clock_before += seconds

    def search(self, outcome=noisy_scores, parallel=2, seconds=0):
        """Spend the budget, each record `seconds` after the last."""
        while True:
            while len(self.history.in_flight) < parallel and self.propose():
                pass
            if not self.history.in_flight:
                return self
            id = next(iter(self.history.in_flight))
            self.pass_time(seconds)
            self.finish(id, outcome(self.history.proposals[id]))

    def conclude(self, scores=(0.5, 0.7), baselines=None):
        """The best on validation wins, and gets `scores` on the test split."""
        finalists = self.driver.finalists()
        again = {id: StepResult(scores=[self.history.experiments[id].result.score]) for id in finalists}
        winner = self.driver.choose(again)
        if self.history.test is None:
            self.driver.conclude(winner, StepResult(scores=scores, baselines=baselines or {}))
        self.driver.finish()
        return self


class MemoryStore:
    """For property tests, which write thousands of ledgers. It holds no files."""

    url = "memory"

    def __init__(self):
        self.values = {}
        self.get, self.put = self.values.get, self.values.__setitem__

    def create(self, key, value):
        return self.values.setdefault(key, value) == value

    def keys(self, prefix, after=""):
        return sorted(key for key in list(self.values) if key.startswith(f"{prefix}/") and key > after)

    def folders(self, prefix):
        below = (key.removeprefix(f"{prefix}/").partition("/") for key in self.keys(prefix))
        return sorted({name for name, slash, _ in below if slash})

    def delete(self, prefix):
        for key in [prefix, *self.keys(prefix)]:
            self.values.pop(key, None)
