"""Points that are given and not the agent's own: the file's `start`, and the entries of the inbox."""

import logging

from branchwork.agents.protocol import Context
from branchwork.agents.sampling import Random
from branchwork.campaign.advice.inbox import Advice, Inbox
from branchwork.campaign.advice.observations import repeated, token_for
from branchwork.campaign.advice.placement import root_for, slot_for, suits
from branchwork.config.space import Params, Space, check_some_params
from branchwork.errors import UserError
from branchwork.search.history import History
from branchwork.search.planning import Slot

logger = logging.getLogger(__name__)


class PlacedAdvice(Advice):
    """Advice with the slot to run it in: the planned one, unless the params need another."""

    slot: Slot


def from_start(history: History, slot: Slot) -> PlacedAdvice | None:
    """The first `start` point that has not run as a root."""
    for point in history.campaign.start:
        if (token := token_for("start", history, point)) not in history.tokens:
            root = root_for(history, slot, point)
            kept = slot_for(history, slot, point).fixed
            params = _completed(history.campaign.space, point, kept, slot.seed)
            if not repeated(history, params, ()):
                return PlacedAdvice(params=params, source="start", token=token, slot=root)
    return None


def from_inbox(inbox: Inbox, history: History, slot: Slot) -> PlacedAdvice | None:
    """The oldest entry. It stays in the inbox until the ledger shows it answered, so a crash loses none."""
    for advice in inbox.entries():
        if advice.token in history.tokens:
            inbox.remove(advice)
        elif not _gives_way_to_a_merge(history, advice, slot):
            try:
                return _placed(history, advice, slot)
            except UserError as error:
                logger.warning("dropped a proposal from %s: %s", advice.source, error)
                inbox.remove(advice)
    return None


def _gives_way_to_a_merge(history: History, advice: Advice, slot: Slot) -> bool:
    """The asynchronous agent has an entry for most slots, which would leave none for merges."""
    is_merge, space = len(slot.parents) > 1, history.campaign.space
    return is_merge and advice.source.startswith("async:") and not suits(space, slot, advice.params)


def _placed(history: History, advice: Advice, slot: Slot) -> PlacedAdvice:
    params = check_some_params(history.campaign.space, advice.params)
    slot = slot_for(history, slot, params)
    params = _completed(history.campaign.space, params, slot.fixed, slot.seed)
    if earlier := repeated(history, params, slot.parents):
        raise UserError(f"it repeats {earlier}")
    return PlacedAdvice(params=params, source=advice.source, token=advice.token, slot=slot)


def _completed(space: Space, params: Params, fixed: Params, seed: int) -> Params:
    """What `params` leave out is taken from the `fixed` values, then from the defaults, and else drawn."""
    defaults = {name: axis.check(axis.default) for name, axis in space.items() if axis.has_default}
    return Random(space, seed=seed).ask(1, Context(fixed=defaults | fixed | params))[1][0]
