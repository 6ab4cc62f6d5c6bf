"""A campaign's driver and advisor, with a function in place of the workload."""

import dataclasses
from contextlib import suppress

from branchwork.campaign import loop
from branchwork.campaign.driver import Driver
from branchwork.campaign.requests import stage_request
from branchwork.config.campaign import Campaign
from branchwork.ledger.events import Opened
from branchwork.ledger.log import Ledger
from branchwork.ledger.stored_campaign import StoredCampaign
from branchwork.search.planning import build_strategy, next_slot
from branchwork.store.results import StageResult
from branchwork.study.advice.advisor import Advisor
from support.simulation import ScriptedStages, as_result, make_setup

SPACE = {"lr": {"low": 1e-4, "high": 1.0, "log": True}, "activation": {"choices": ["relu", "tanh"]}}


def campaign(**keys):
    defaults = {"name": "trial", "workload": "command", "space": SPACE, "budget": {"experiments": 100}}
    search = {"traces": 3} | keys.get("search", {})
    return Campaign.model_validate(defaults | {"agent": "sobol"} | keys | {"search": search})


def by_rate(params, parent):
    return -abs(params["lr"] - 0.1)


class _Enough(Exception):
    """Leaves the loop as a kill would."""


class Trial:
    """`score(params, parent)` gives a number, a score for each item, a result, or None for a failure."""

    def __init__(self, store, score=by_rate, folder=None, **keys):
        self.store, self.score, self.folder = store, score, folder
        self.ledger = Ledger(store, "trial")
        self.history = self.ledger.history
        self.open(campaign(**keys))

    def open(self, campaign, fresh=False):
        self.append(Opened(campaign=StoredCampaign.of(campaign), fresh=fresh))
        self.resume()

    def resume(self):
        """As after a crash: the old advisor gets no last word."""
        setup = dataclasses.replace(make_setup(self.store), campaign=self.history.campaign)
        self._driver = Driver(setup, self.ledger, 1, lambda *_: None)
        self.advisor = Advisor(self.history.campaign, self.store, self.folder)

    @property
    def advisor(self):
        return self._driver.study.advisor

    @advisor.setter
    def advisor(self, advisor):
        self._driver.study.advisor = advisor

    def append(self, event):
        self.ledger.append(lambda _: event, driver=1, clock=0)

    def slot(self):
        return next_slot(self.history, build_strategy(self.history.campaign.search), 0, scores_of=None)

    def propose(self):
        id = self._driver.propose()
        self._raise_any_refusal()
        return id and self.history.proposals[id]

    def record(self):
        """The oldest in flight."""
        id = next(iter(self.history.in_flight))
        stages = ScriptedStages(self.store, self._answer)
        stages.submit(stage_request(self._driver.setup, self.history, id, "val"))
        self._driver.record(id, stages.wait(1)[0].result)
        self.advisor.observe(self.history)

    def run(self, records, parallel=2):
        """Until that many more are recorded, or nothing is left. Some stay in flight."""
        stages, total = (
            ScriptedStages(self.store, self._answer, parallel),
            len(self.history.records) + records,
        )

        def record(write):
            write()
            if len(self.history.records) >= total:
                raise _Enough

        stages.record = record
        with suppress(_Enough):
            loop.search(self._driver, stages)
        self._raise_any_refusal()
        self.advisor.observe(self.history)
        return self

    def _raise_any_refusal(self):
        refusal, self._driver.refusal = self._driver.refusal, None
        if refusal:
            raise refusal

    def _answer(self, request):
        if request.method != "evaluate":
            return StageResult()
        proposal = self.history.proposals[request.experiment]
        parent = self.history.experiments[proposal.parents[0]] if proposal.parents else None
        score = self.score(proposal.params, parent)
        return as_result(
            "boom" if score is None else score if isinstance(score, list | StageResult) else [score]
        )

    def close(self):
        self.advisor.close(self.history)
        return self

    @property
    def points(self):
        return [proposal.params for proposal in self.history.proposals.values()]
