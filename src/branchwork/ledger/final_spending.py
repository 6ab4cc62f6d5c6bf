"""What the second validations and the tests have spent on language models."""

from dataclasses import dataclass, field

from branchwork.config.campaign import Budget
from branchwork.store.spending import Expense


@dataclass
class FinalSpending:
    expenses: dict[str, Expense] = field(default_factory=dict)
    """By the `name` of a `Spent` entry."""
    test_items: dict[str, int] = field(default_factory=dict)
    """How many items each winner is tested on. It never changes, so that stored calls fit their items."""
    test_is_waiting: bool = False
    """Whether the test has stopped for lack of budget. A larger budget then goes to it, not to the search."""
    raised_for_test: Budget | None = None
    """The budget under which such a test has ended."""

    def of_stage(self, run: str, stage: str) -> Expense:
        """What one stage has spent, over all its attempts."""
        found = (each for name, each in self.expenses.items() if name.split("/")[:2] == [run, stage])
        return sum(found, Expense())
