"""Each agent's latest report, under a key of its own, so that it is quick to read while a campaign runs."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Literal

from pydantic import ValidationError

from branchwork.agents.streams.fields import Row
from branchwork.agents.streams.models import RunStart, Stream
from branchwork.config.base import Frozen
from branchwork.store import Store
from branchwork.store.layout import CampaignKeys


class Beliefs(Frozen):
    """The stored form."""

    format: Literal[1] = 1
    agent: str
    rows: dict[Stream, Row]
    """The latest report. For the asynchronous agent, the latest row of each stream."""
    run: RunStart | None = None
    """The run that the asynchronous agent's next answer may continue."""


def save_beliefs(store: Store, campaign: str, beliefs: Beliefs) -> None:
    """Replace what the agent believed before."""
    name = re.sub(r"\W", "_", beliefs.agent, flags=re.ASCII)
    store.put(f"{CampaignKeys(campaign).beliefs}/{name}.json", beliefs.model_dump_json().encode())


def load_beliefs(store: Store, campaign: str) -> Iterator[Beliefs]:
    """Those of each agent. Damaged ones are left out, and are replaced at the agent's next report."""
    for key in store.keys(CampaignKeys(campaign).beliefs):
        with suppress(ValidationError):
            yield Beliefs.model_validate_json(store.get(key) or b"")
