"""Masking the entries of releases that stored a campaign's secrets in the clear."""

import json
import os

from branchwork.ledger.events import Closed, Entry, Opened, Recorded
from branchwork.ledger.history import History
from branchwork.ledger.stored_campaign import StoredCampaign
from branchwork.runtime.secrets.masking import Masks, is_distinctive
from branchwork.runtime.secrets.recognition import secret_variables
from branchwork.store import Store
from branchwork.store.layout import CampaignKeys


def stored_masks(store: Store, history: History) -> Masks:
    """For showing a campaign's logs and files, which an earlier release may have stored unmasked."""
    found = secret_variables(os.environ) | history.opened.campaign.secrets()
    if history.first_format in (1, 2) and (first := store.get(CampaignKeys(history.campaign.name).entry(1))):
        found |= StoredCampaign.model_validate(json.loads(first)["event"]["campaign"]).secrets()
    return Masks({secret: name for secret, name in found.items() if is_distinctive(secret)})


class EarlierSecrets:
    """Is shown a ledger's entries in order. The campaign's keys are masked by `StoredCampaign.restore`."""

    def __init__(self) -> None:
        self._found: dict[str, str] = {}
        self._masks: Masks | None = None

    def masked(self, entry: Entry) -> Entry:
        event = entry.event
        if entry.format >= 3:
            return entry
        if isinstance(event, Opened):
            self._found |= event.campaign.secrets()
            self._masks = Masks(secret_variables(os.environ) | self._found)
        elif self._masks and isinstance(event, Recorded) and event.error:
            return entry.replace(event=event.replace(error=self._masks.text(event.error)))
        elif self._masks and isinstance(event, Closed) and event.reason:
            return entry.replace(event=event.replace(reason=self._masks.text(event.reason)))
        return entry
