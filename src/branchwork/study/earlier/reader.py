"""Reads the campaigns in a `learn_from`, and refuses those that cannot be learned from."""

import json
from collections.abc import Mapping
from contextlib import suppress
from logging import getLogger
from pathlib import Path
from typing import TYPE_CHECKING

from branchwork.agents.registry import PROPOSERS
from branchwork.config.campaign import Campaign, Plugin
from branchwork.config.plugins import find_class
from branchwork.errors import UserError, suggestion
from branchwork.ledger.earlier_results import EarlierResults
from branchwork.ledger.history import History
from branchwork.ledger.log import Ledger
from branchwork.store import Store
from branchwork.store.layout import campaign_names, split_key
from branchwork.study.earlier.results import MOST_POINTS, results_of

if TYPE_CHECKING:
    from branchwork.data import Splits

POINTS_IN_ALL, FEWEST_POINTS = 2000, 20
"""Many campaigns share this number of points, but each keeps at least that many."""


class EarlierReader:
    """For one campaign that learns. It reads each earlier campaign once, and writes nothing."""

    def __init__(self, store: Store, folder: Path | None, splits: "Splits | None" = None) -> None:
        """`folder` has the user's agent. `splits` are the campaign's, if it has a final test on them."""
        self._store, self._folder, self._splits = store, folder, splits
        self._read: dict[str, EarlierResults] = {}

    def read(self, campaign: Campaign, kept: Mapping[str, EarlierResults]) -> list[EarlierResults]:
        """The results of each campaign in `learn_from`. Those that are among the `kept` ones are not read.

        Raises:
            UserError: The agent cannot learn from earlier campaigns; or one of them is unknown, is the
                campaign itself, has no score or shares no parameter.
            StoreError: The store is unreachable or damaged.
        """
        if not campaign.learn_from:
            return []
        try:
            self._check_agent(campaign)
            found = [kept.get(name) or self._results(campaign, name) for name in campaign.learn_from]
            for each in found:
                _check_overlap(campaign, each, is_new=each.name not in kept)
        except UserError as error:
            raise UserError(f"learn_from: {error}") from None
        return found

    def _check_agent(self, campaign: Campaign) -> None:
        if self._can_learn(campaign.agent):
            return
        with suppress(UserError):  # a user's own class may exist only on the worker
            if campaign.async_agent and self._can_learn(campaign.async_agent):
                return
        raise UserError(
            f"the agent {campaign.agent.kind} cannot learn from earlier campaigns; use the agent auto, "
            "or a class that has the method learn_from"
        )

    def _can_learn(self, agent: Plugin) -> bool:
        return hasattr(find_class(agent.kind, PROPOSERS, self._folder, "agent"), "learn_from")

    def _results(self, campaign: Campaign, name: str) -> EarlierResults:
        if name == campaign.name:
            raise UserError(f"{name} cannot learn from itself; leave it out, or give the new campaign a name")
        if name not in self._read:
            history = Ledger(self._store, name).read(packed=True).history
            if not history.exists:
                others = [each for each in campaign_names(self._store) if each not in (name, campaign.name)]
                raise UserError(
                    f"there is no campaign {name!r} in {self._store.url}; {suggestion(name, others)}"
                )
            most = max(min(MOST_POINTS, POINTS_IN_ALL // len(campaign.learn_from)), FEWEST_POINTS)
            results = results_of(self._store, history, most)
            self._read[name] = results.replace(seen_test_items=self._seen_test_items(history))
        return self._read[name]

    def _seen_test_items(self, earlier: History) -> list[int]:
        """Its scores favour params that suit its validation items, so those cannot test the new winner."""
        digest = earlier.opened.splits
        if self._splits is None or digest in (None, self._splits.digest):
            return []
        if (content := self._store.get(split_key(str(digest), "val"))) is None:
            message = "learn_from: the validation items of %s are gone, so some may be in the final test"
            getLogger(__name__).warning(message, earlier.campaign.name)
            return []
        return self._splits.test_positions_of(_items(content, earlier.campaign.name))


def _items(content: bytes, name: str) -> list[object]:
    try:
        return [json.loads(line) for line in content.splitlines()]
    except ValueError:
        raise UserError(f"the stored validation items of {name} are damaged") from None


def _check_overlap(campaign: Campaign, earlier: EarlierResults, *, is_new: bool) -> None:
    """A space that is learned from the runs may yet gain the parameter that is shared."""
    if is_new and not campaign.learns_space and not earlier.shared_with(campaign.space):
        theirs, ours = (", ".join(space) or "none" for space in (earlier.space, campaign.space))
        fault = "value of a parameter" if earlier.space.keys() & campaign.space.keys() else "parameter"
        raise UserError(
            f"{earlier.name} has no {fault} in common with {campaign.name}: it has {theirs}, "
            f"and {campaign.name} has {ours}"
        )
