"""The rules of the search, over random finishing orders, failures and restarts of the driver."""

import random
from collections import Counter
from contextlib import suppress

from hypothesis import given, settings
from hypothesis import strategies as st

from support.simulation import MemoryStore, Simulation

SPACE = {"x": {"low": 0, "high": 1}, "width": {"low": 1, "high": 2, "type": "int", "per": "trace"}}

campaigns = st.fixed_dictionaries(
    {
        "goal": st.sampled_from(["maximize", "minimize"]),
        "budget": st.fixed_dictionaries({"experiments": st.integers(1, 40)}),
        "search": st.fixed_dictionaries(
            {
                "traces": st.integers(1, 5),
                "parallel": st.integers(1, 9),
                "scheduler": st.sampled_from(["round-robin", "round-robin", "softmax", "ucb", "random"]),
                "merge": st.sampled_from([0, 0.2, 0.5]),
                "inherit": st.booleans(),
            }
        ),
    }
)


class Referee:
    """Keeps its own plain account of a campaign, and checks each decision against it."""

    def __init__(self, fields):
        self.search, self.total = fields["search"], fields["budget"]["experiments"]
        self.sign = 1 if fields["goal"] == "maximize" else -1
        self.merge_from = self.total - int(self.total * self.search["merge"] * self.search["inherit"] + 0.5)
        self.proposals, self.merits, self.heads, self.bests = {}, {}, {}, {}
        self.failures, self.merges, self.failures_in_a_row = Counter(), 0, 0

    @property
    def in_flight(self):
        return [id for id in self.proposals if id not in self.merits]

    @property
    def in_merge_share(self):
        return len(self.proposals) >= max(self.merge_from, self.search["traces"])

    @property
    def must_drain(self):
        earlier = list(self.proposals)[: max(self.merge_from, self.search["traces"])]
        return self.in_merge_share and any(id not in self.merits for id in earlier)

    @property
    def mergeable(self):
        """The traces' bests that are as wide as the best of all, in order of score."""
        ranked = sorted(self.bests.values(), key=self.merits.get, reverse=True)
        widths = [self.proposals[id].params["width"] for id in ranked]
        return [id for id, width in zip(ranked, widths, strict=True) if width == widths[0]]

    @property
    def hopeless(self):
        if self.failures_in_a_row >= 20:
            return True
        first = list(self.proposals)[:5]
        return len(first) == 5 and all(id in self.merits for id in first) and not self.bests

    def check_refusal(self):
        assert len(self.proposals) == self.total or self.must_drain or self.hopeless

    def check_proposal(self, proposal):
        assert len(self.proposals) < self.total
        assert not self.must_drain
        assert not self.hopeless
        if len(self.proposals) < self.search["traces"]:
            assert (proposal.trace, proposal.parents) == (len(self.proposals), ())
        elif self.in_merge_share and len(self.mergeable) > 1:
            best, *others = self.mergeable
            assert proposal.parents == (best, others[self.merges % len(others)])
            assert proposal.trace == self.proposals[best].trace
            self.merges += 1
        else:
            head = self.heads.get(proposal.trace)
            assert proposal.parents == ((head,) if head else ())
        if proposal.parents:
            assert proposal.params["width"] == self.proposals[proposal.parents[0]].params["width"]
        self.proposals[proposal.id] = proposal
        counts = Counter(each.trace for each in self.proposals.values())
        assert set(counts) == set(range(min(self.search["traces"], len(self.proposals))))
        if self.search["scheduler"] == "round-robin" and not self.merges:
            assert max(counts.values()) - min(counts.values()) <= 1

    def check_record(self, recorded, score):
        proposal = self.proposals[recorded.id]
        trace = proposal.trace
        merit = self.merits[recorded.id] = None if score is None else self.sign * score
        if merit is None:
            assert recorded.status == "failed"
            self.failures[trace] += 1
            self.failures_in_a_row += 1
            if self.failures[trace] >= 5:
                self.heads.pop(trace, None)
            return
        self.failures[trace] = self.failures_in_a_row = 0
        rival = (self.bests if len(proposal.parents) == 2 else self.heads).get(trace)
        wins = rival is None or merit > self.merits[rival]
        assert recorded.status == ("accepted" if wins else "rejected")
        if wins:
            self.heads[trace] = recorded.id
            self.bests[trace] = max(self.bests.get(trace, recorded.id), recorded.id, key=self.merits.get)


class Killed(BaseException):
    pass


def drive_a_while(run, referee, rng, failing):
    """Returns False where the driver is to die, and True at the end of the search."""
    assert list(run.history.in_flight) == referee.in_flight
    referee.failures_in_a_row, scores = 0, {}

    def check(history, event):
        if event.kind == "proposed":
            referee.check_proposal(event)
        else:
            referee.check_record(event, scores[event.id])

    def pick(ids):
        assert sorted(ids) == referee.in_flight
        if len(ids) < referee.search["parallel"]:
            referee.check_refusal()
        if rng.random() < 0.08:
            raise Killed
        return rng.choice(sorted(ids))

    def outcome(proposal):
        score = scores[proposal.id] = None if rng.random() < failing else rng.uniform(-1, 1)
        return "boom" if score is None else [score]

    run.listener = check
    with suppress(Killed):
        run.search(outcome, referee.search["parallel"], pick=pick)
        referee.check_refusal()
        return True
    return False


@settings(max_examples=200)
@given(campaigns, st.sampled_from([0, 0.3, 0.8]), st.integers(0, 2**32))
def test_every_decision_follows_the_rules(fields, failing, seed):
    store, referee, rng, ended = MemoryStore(), Referee(fields), random.Random(seed), False
    while not ended:
        with Simulation(store, space=SPACE, **fields) as run:
            ended = drive_a_while(run, referee, rng, failing)

    assert run.history.proposals == referee.proposals
    assert list(run.history.experiments) == list(referee.merits)
    assert len(referee.merits) == referee.total or referee.hopeless
    successes = [id for id, merit in referee.merits.items() if merit is not None]
    assert [each.id for each in run.history.top(3)] == sorted(successes, key=referee.merits.get)[::-1][:3]


@settings(max_examples=25)
@given(campaigns, st.integers(0, 40))
def test_a_restart_changes_no_decision(fields, stop):
    def outcome(proposal):
        return [proposal.params["x"]]

    with Simulation(MemoryStore(), **fields) as unbroken:
        unbroken.search(outcome, parallel=1)
    store = MemoryStore()
    with Simulation(store, **fields) as first:
        while len(first.history.experiments) < stop and (proposal := first.propose()):
            first.finish(proposal.id, outcome(proposal))
    with Simulation(store, **fields) as second:
        second.search(outcome, parallel=1)

    assert second.history.proposals == unbroken.history.proposals
