"""The process that holds a campaign: a writer of its ledger that has a workload, a clock and a lease."""

from collections.abc import Callable
from logging import getLogger

from branchwork.campaign.clock import Clock
from branchwork.campaign.prepare import Setup
from branchwork.errors import UserError
from branchwork.execution.live import LiveStages
from branchwork.ledger.events import Closed, Recorded
from branchwork.ledger.log import Ledger, Superseded
from branchwork.search.budget import is_hopeless
from branchwork.store.progress import Curves
from branchwork.store.results import StageResult
from branchwork.study.study import Listener, Study

Watcher = Callable[[str, Curves], None]
"""Is shown the id and the curves of each running experiment, about twice a second."""


class Driver:
    def __init__(self, setup: Setup, ledger: Ledger, lease: int, listener: Listener) -> None:
        self.setup, self.history = setup, ledger.history
        self.clock = Clock(setup.store, ledger.keys, ledger.history)
        self.live = LiveStages(setup.store)
        self.study = Study(
            ledger,
            setup.folder,
            lambda: self.clock.seconds,
            lease=lease,
            listener=listener,
            advisor=setup.advisor,
            curves_now=self.live.curves,
        )
        self.watcher: Watcher | None = None
        self.refusal: UserError | None = None
        """The error of a user's agent or strategy. The run stops for it once nothing is in flight."""
        self._warned: set[str] = set()

    def propose(self) -> str | None:
        """Enter the next experiment or repeat in the ledger and return its id, if one may start."""
        if self.refusal or is_hopeless(self.history):
            return None
        try:
            proposal = self.study.ask(self.setup.code())
        except Superseded:
            raise
        except UserError as error:
            self.refusal = error
            return None
        return proposal.id if proposal else None

    def record(self, id: str, result: StageResult) -> Recorded | None:
        """Record a run that has ended, unless it is recorded already, and warn of what it shows."""
        history, inherited = self.history, self.history.inherits
        recorded = self.study.tell(id, result)
        if inherited and not history.inherits and history.campaign.search.is_adaptive:
            self.warn_once(
                f"{id} made no use of its parent's checkpoint, so later experiments get no parent. "
                "Set search.inherit to say otherwise"
            )
        if len(codes := history.codes) > 1 and (newest := next(reversed(codes))) == result.code:
            self.warn_once(
                f"the workload's code has changed, so scores from {codes[newest]} on may not compare with "
                "earlier ones"
            )
        if recorded and history.is_short(experiment := history.records[id]):
            self.warn_once(
                f"{id} has {len(result.scores)} scores where others have "
                f"{history.expected_count(experiment.code)}, so it cannot win"
            )
        if recorded and result.scores:
            self._warn_of_missing_metrics(id, result)
        return recorded

    def finish(self) -> None:
        self.study.write(lambda _: Closed(state="finished"))

    def warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            getLogger(__name__).warning("%s", message)

    def _warn_of_missing_metrics(self, id: str, result: StageResult) -> None:
        campaign = self.history.campaign
        for name in campaign.constraints.keys() - result.metrics.keys():
            self.warn_once(f"constraints: an experiment that does not report the metric {name} cannot win")
        if campaign.search.stop and not self.study.reviewer.curve_of(id):
            self.warn_once(
                f"search.stop: train reported no curve of {campaign.search.stop.metric} to stop by"
            )
