"""What a stage has spent on language models. It is kept apart from the result, so that a kill loses none."""

from pydantic import ValidationError

from branchwork.config.base import Stored
from branchwork.errors import StoreError
from branchwork.store.protocol import Store


class Expense(Stored):
    """So many tokens, and their cost. It is false if both are 0."""

    tokens: int = 0
    cost: float = 0

    def __bool__(self) -> bool:
        return bool(self.tokens or self.cost)

    def __add__(self, other: "Expense") -> "Expense":
        return Expense(tokens=self.tokens + other.tokens, cost=self.cost + other.cost)

    def __sub__(self, other: "Expense") -> "Expense":
        """Neither amount falls below 0."""
        return Expense(tokens=max(self.tokens - other.tokens, 0), cost=max(self.cost - other.cost, 0))

    def __mul__(self, factor: float) -> "Expense":
        return Expense(tokens=round(self.tokens * factor), cost=self.cost * factor)

    def at_least(self, other: "Expense") -> "Expense":
        return Expense(tokens=max(self.tokens, other.tokens), cost=max(self.cost, other.cost))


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
