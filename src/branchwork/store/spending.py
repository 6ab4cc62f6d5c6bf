"""What a stage has spent on language models. It is kept apart from the result, so that a kill loses none."""

from pydantic import ValidationError

from branchwork.config.base import Stored
from branchwork.errors import StoreError
from branchwork.store.protocol import Store


class Spending(Stored):
    tokens: int = 0
    """Includes the prompts of the calls in flight."""
    cost: float = 0
    reserved_tokens: int = 0
    """The most that the replies to the calls in flight can add."""
    reserved_cost: float = 0
    out_of_budget: bool = False
    """Whether a call was refused because the campaign's budget had no room for it."""
    time: float = 0
    """When it was written, in seconds since the epoch."""


def load_spending(store: Store, key: str) -> Spending:
    try:
        return Spending.model_validate_json(store.get(key) or b"{}")
    except ValidationError:
        raise StoreError(f"the record of spending {store.url}/{key} is damaged") from None


def close_spending(store: Store, key: str) -> Spending:
    """The spending of a stage that has ended, with what it had reserved given back."""
    spent = load_spending(store, key)
    if spent.reserved_tokens:
        store.put(key, spent.replace(reserved_tokens=0, reserved_cost=0).model_dump_json().encode())
    return spent
