"""A campaign's ledger, scheduler, gate and advisor, with a function in place of the workload."""

from branchwork.agents.advisor import Advisor
from branchwork.config.campaign import Campaign
from branchwork.search.events import Opened, Recorded
from branchwork.search.history import by_merit
from branchwork.search.ledger import Ledger
from branchwork.search.planning import next_slot
from branchwork.search.results import StepResult, save_result
from branchwork.search.schedulers import RoundRobin

SPACE = {"lr": {"low": 1e-4, "high": 1.0, "log": True}, "activation": {"choices": ["relu", "tanh"]}}


def campaign(**keys):
    defaults = {"name": "trial", "workload": "command", "space": SPACE, "budget": {"experiments": 100}}
    return Campaign.model_validate(defaults | keys)


def by_rate(params, parent):
    return -abs(params["lr"] - 0.1)


class Trial:
    """`score(params, parent)` gives a number, a score for each item, or None for a failure."""

    def __init__(self, store, score=by_rate, folder=None, **keys):
        self.store, self.score, self.folder = store, score, folder
        self.ledger = Ledger(store, "trial")
        self.history = self.ledger.history
        self.open(campaign(**keys))

    def open(self, campaign, fresh=False):
        self.append(Opened(campaign=campaign, fresh=fresh))
        self.resume()

    def resume(self):
        """As after a crash: the old advisor gets no last word."""
        self.advisor = Advisor(self.history.campaign, self.store, self.folder)

    def append(self, event):
        self.ledger.append(lambda _: event, driver=1, clock=0)

    def slot(self):
        return next_slot(self.history, RoundRobin(), 0)

    def propose(self):
        if (slot := self.slot()) and (advice := self.advisor.advise(self.history, slot)):
            self.append(slot.filled(advice.params, source=advice.source, token=advice.token))
            return self.history.proposals[slot.id]
        return None

    def record(self):
        """The oldest in flight."""
        proposal = self.history.proposals[next(iter(self.history.in_flight))]
        parent = self.history.experiments[proposal.parents[0]] if proposal.parents else None
        score, status = self.score(proposal.params, parent), "failed"
        if isinstance(score, list):
            save_result(self.store, self.ledger.keys.stage(proposal.id, "val"), StepResult(scores=score))
            score = sum(score) / len(score)
        if score is not None:
            wins = self.history.merit(score) > by_merit(self.history.traces[proposal.trace].head)
            status = "accepted" if wins else "rejected"
        self.append(Recorded(id=proposal.id, status=status, score=score))
        self.advisor.observe(self.history)

    def run(self, records, parallel=2):
        """Until that many more are recorded, or nothing is left. Some stay in flight."""
        for _ in range(records):
            while len(self.history.in_flight) < parallel and self.propose():
                pass
            if self.history.in_flight:
                self.record()
        return self

    def close(self):
        self.advisor.close(self.history)
        return self

    @property
    def points(self):
        return [proposal.params for proposal in self.history.proposals.values()]
