"""Proposals from outside the campaign's process: a person's, or an asynchronous agent's."""

import logging
import time
from typing import Literal

from pydantic import Field, ValidationError

from branchwork.config.base import Frozen
from branchwork.config.space import Params
from branchwork.store import Store
from branchwork.store.layout import CampaignKeys

logger = logging.getLogger(__name__)


class Advice(Frozen):
    """The params for an experiment, and who chose them."""

    params: Params
    source: str
    token: str | None = None
    """Names an inbox entry. The ledger holds it once the entry is answered, so none is run twice."""


class _StoredAdvice(Frozen):
    format: Literal[1] = 1
    time: float = Field(default_factory=time.time)
    advice: Advice


class Inbox:
    def __init__(self, store: Store, campaign: str) -> None:
        self._store, self._root = store, CampaignKeys(campaign).inbox
        self._unreadable: set[str] = set()

    def post(self, advice: Advice) -> bool:
        """False if an entry with its token is already there."""
        return self._store.create(self._key(advice), _StoredAdvice(advice=advice).model_dump_json().encode())

    def entries(self) -> list[Advice]:
        """Oldest first."""
        stored = filter(None, map(self._read, self._store.keys(self._root)))
        return [entry.advice for entry in sorted(stored, key=lambda entry: entry.time)]

    def remove(self, advice: Advice) -> None:
        self._store.delete(self._key(advice))

    def _key(self, advice: Advice) -> str:
        return f"{self._root}/{advice.token}.json"

    def _read(self, key: str) -> _StoredAdvice | None:
        if key in self._unreadable or (content := self._store.get(key)) is None:
            return None
        try:
            return _StoredAdvice.model_validate_json(content)
        except ValidationError:
            logger.warning(
                "left out %s/%s, which is damaged or from a newer Branchwork", self._store.url, key
            )
            self._unreadable.add(key)
            return None
