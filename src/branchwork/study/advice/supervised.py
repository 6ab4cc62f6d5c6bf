"""Calls one of a campaign's agents within its time limit, and names it in any error."""

import traceback
import weakref
from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait
from copy import deepcopy
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from threading import Thread
from typing import Any, TypeVar

from branchwork.agents.earlier import Earlier
from branchwork.agents.protocol import Context, Observation
from branchwork.agents.registry import OBSERVERS, PROPOSERS, agent_seed, build_agent
from branchwork.agents.streams.fields import Row
from branchwork.agents.streams.recorder import Recorder, takes_context
from branchwork.config.campaign import Campaign, Plugin
from branchwork.config.space import Params
from branchwork.config.units import seconds
from branchwork.errors import UserError
from branchwork.ledger.earlier_results import EarlierResults

T = TypeVar("T")

TIMEOUT = "1m"
"""For each call to a user's agent, unless its entry has a `timeout`."""
MOST_RULED_OUT = 10_000
"""How many points in a row a user's agent may propose that `where` rules out."""


class SupervisedAgent:
    """After one error the agent's state is unknown, so every later call raises that error again."""

    def __init__(
        self, spec: Plugin, campaign: Campaign, folder: Path | None, key: str, name: str, discarded: int = 0
    ) -> None:
        """The arguments are those of `build_agent`, and the `name` for the ledger and the streams.

        Raises:
            UserError: The agent cannot be built.
        """
        self.name, self._kind = name, spec.kind
        self.error: UserError | None = None
        self._where = campaign.conditions
        self._limit = _time_limit(spec, key)
        try:
            agent = self.call("starting", partial(build_agent, spec, campaign, folder, key, discarded))
        except UserError as error:  # a mistake in the campaign file already says where it is
            raise (error.__cause__ if isinstance(error.__cause__, UserError) else error) from None
        self.recorder = Recorder(
            agent, campaign.space, name=name, seed=agent_seed(campaign, key, discarded), goal=campaign.goal
        )

    @property
    def needs_replay(self) -> bool:
        """Whether it asks without a context, and so starts its list or random stream anew when rebuilt."""
        return not takes_context(self.recorder.agent, "ask")

    def learn_from(self, earlier: Iterable[EarlierResults]) -> None:
        """Give the agent these results, if there are any and it takes them. Raises as `call` does."""
        given = as_earlier(earlier)
        if given and hasattr(agent := self.recorder.agent, "learn_from"):
            self.call("learn_from", partial(agent.learn_from, given))

    def tell(self, observation: Observation) -> None:
        """Give the agent one observation, unless it lies outside a user's agent's space.

        Raises as `call` does.
        """
        if not observation.context.outside or self._kind in PROPOSERS | OBSERVERS:
            self.call("tell", partial(self.recorder.tell, *observation))

    def ask(self, context: Context) -> Params | None:
        """One point for `context`, or None if the agent has no more. Raises as `call` does.

        The built-in agents keep to `where`. Another is told a failure for each point that it rules out.
        """
        for _ in range(MOST_RULED_OUT):
            _, points = self.call("ask", partial(self.recorder.ask, 1, context))
            if not points or self._where.allows(points[0]):
                return points[0] if points else None
            self.call("tell", partial(self.recorder.take_back, points[0], context))
        raise UserError(
            f"the agent {self._kind} proposed {MOST_RULED_OUT:,} points in a row that break {self._where}"
        )

    def beliefs(self) -> Row | None:
        """What the agent believes now; None if it cannot say yet. Raises as `call` does, if it hangs."""

        def attempt() -> Row | None:
            try:
                return self.recorder.beliefs()
            except Exception:  # an agent needs to be able to report only once the campaign ends
                return None

        return self.call("report", attempt)

    def finish(self) -> Row:
        """End the agent's run with a report, and return that. Raises as `call` does."""
        self.call("report", self.recorder.report)
        self.recorder.close()
        return self.recorder.runs[-1].entries[-1].data

    def call(self, method: str, work: Callable[[], T]) -> T:
        """Return `work()`, which runs the agent's `method`.

        Raises:
            UserError: The work raised or took too long, now or in an earlier call.
        """
        if self.error:
            raise self.error
        try:
            return self._limit.run(work) if self._limit else work()
        except (Exception, SystemExit) as error:
            self.error = UserError(f"the agent {self._kind} failed in {method}: {_cause(error)}")
            raise self.error from error


def as_earlier(results: Iterable[EarlierResults]) -> list[Earlier]:
    """Copies of the ledger's `results`, as an agent takes them."""
    return [Earlier(each.name, each.space, deepcopy(each.points), each.merits) for each in results]


def _time_limit(spec: Plugin, key: str) -> "TimeLimit | None":
    timeout = spec.options.get("timeout", None if spec.kind in PROPOSERS | OBSERVERS else TIMEOUT)
    try:
        return None if timeout is None else TimeLimit(f"agent {spec.kind}", str(timeout))
    except UserError as error:
        raise UserError(f"{key}.timeout: {error}") from None


def _cause(error: BaseException) -> str:
    if isinstance(error, UserError | TimeoutExpired):
        return str(error)
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__}: {error} ({Path(frame.filename).name}, line {frame.lineno})"


_Queued = tuple[Callable[[], Any], Future[Any]]


class TimeoutExpired(Exception):
    """A call did not return within its time limit."""


class TimeLimit:
    """Runs all calls on one daemon thread. An executor's threads would keep the process from exiting."""

    def __init__(self, name: str, timeout: str) -> None:
        """`name` names the thread. Raises a UserError unless `timeout` is a duration, such as "1m"."""
        self._timeout, self._seconds = timeout, seconds(timeout)
        self._calls: SimpleQueue[_Queued | None] = SimpleQueue()
        Thread(target=_serve, args=[self._calls], name=name, daemon=True).start()
        weakref.finalize(self, self._calls.put, None)

    def run(self, work: Callable[[], T]) -> T:
        """Return or raise as `work()` does. Raises TimeoutExpired if it has not done so in time."""
        result: Future[T] = Future()
        self._calls.put((work, result))
        if not wait([result], self._seconds).done:
            raise TimeoutExpired(f"no answer within {self._timeout}; if it needs longer, raise its `timeout`")
        return result.result()


def _serve(calls: SimpleQueue[_Queued | None]) -> None:
    for work, result in iter(calls.get, None):
        try:
            result.set_result(work())
        except BaseException as error:
            result.set_exception(error)
        del work, result  # they refer to the TimeLimit, and this thread ends only once that is collected
