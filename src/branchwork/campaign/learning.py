"""What a run adds to the ledger for `learn_from`, and which earlier campaign a nightly run learns from."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from branchwork.campaign.prepare import Setup
from branchwork.errors import BranchworkError, UserError
from branchwork.ledger.earlier_results import EarlierResults
from branchwork.ledger.history import History


class Learning(NamedTuple):
    """The fields of an `Opened` entry that follow from `learn_from`."""

    earlier: list[EarlierResults]
    test_splits: str | None


def learning_of(setup: Setup, history: History, *, fresh: bool) -> Learning:
    """Writes nothing. `fresh` says that the campaign starts over, and so forgets what its ledger holds.

    Raises:
        UserError: The campaign cannot learn from one of those that it names.
        StoreError: The store is unreachable or damaged.
    """
    kept, now = _kept(setup, history), History() if fresh else history
    found = setup.earlier_reader.read(now.with_its_defaults(setup.campaign), kept)
    new = [each for each in found if each.name not in now.earlier]
    seen = now.seen_test_items.union(*(each.seen_test_items for each in new))
    if not (seen and setup.splits):
        return Learning(new, None)
    if 2 * len(seen) > (count := setup.counts["test"]):
        names = ", ".join(each.name for each in new if each.seen_test_items)
        raise UserError(
            f"learn_from: {len(seen):,} of the {count:,} test items were validation items of {names}, which "
            "leaves too few for the final test; split the data as that campaign did, or leave it out"
        )
    return Learning(new, setup.splits.without_test_items(seen).digest)


def with_predecessor(
    setup: Setup, family: Mapping[str, History], is_of_family: Callable[[str], bool]
) -> Setup:
    """The setup, learning also from the campaign that ran last before it and can be learned from, if any.

    A campaign that has begun on this data keeps the predecessor that it has. `learn_from: []` means none.

    Args:
        setup: That of a nightly run.
        family: The ledgers of the campaigns that the same file has started, by name.
        is_of_family: Whether a name is that of such a campaign, which may have been deleted.
    """
    campaign, history = setup.campaign, family.get(setup.campaign.name) or History()
    if "learn_from" in campaign.model_fields_set and not campaign.learn_from:
        return setup
    named = [name for name in campaign.learn_from if name != campaign.name]
    if _has_same_data(setup, history):
        candidates = [[name for name in history.earlier if is_of_family(name) and name not in named]]
    else:
        others = [name for name, each in family.items() if each.has_scores and name != campaign.name]
        candidates = [[name] for name in sorted(others, key=lambda name: family[name].opened_at)[::-1]]
    for names in filter(None, candidates):
        tried = replace(setup, campaign=campaign.replace(learn_from=[*named, *names]))
        with suppress(BranchworkError):
            found = learning_of(tried, history, fresh=not _has_same_data(setup, history)).earlier
            return replace(tried, earlier={each.name: each for each in found})
    return replace(setup, campaign=campaign.replace(learn_from=named)) if campaign.learn_from else setup


def _kept(setup: Setup, history: History) -> Mapping[str, EarlierResults]:
    """The copies in the ledger name positions in the test split, so they hold only for the same data."""
    return {**setup.earlier, **(history.earlier if _has_same_data(setup, history) else {})}


def _has_same_data(setup: Setup, history: History) -> bool:
    return history.exists and history.opened.splits == (setup.splits.digest if setup.splits else None)
