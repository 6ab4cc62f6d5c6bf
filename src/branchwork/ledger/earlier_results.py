"""The copy that a campaign keeps of the results of each campaign in its `learn_from`."""

from branchwork.config.base import Stored
from branchwork.config.space import Choice, Dimension, Params, Space


class EarlierResults(Stored):
    """It is made once, so later changes to that campaign, or its deletion, change no proposal."""

    name: str
    space: Space
    points: tuple[Params, ...]
    merits: tuple[float | None, ...]
    """For each point, its validation score, signed so that higher is better. None is a failure."""
    experiments: int
    """How many experiments the points were chosen from."""
    seen_test_items: tuple[int, ...] = ()
    """The positions of the learning campaign's test items that were among this one's validation items."""

    def shared_with(self, space: Space) -> list[str]:
        """The parameters of `space` that this campaign had too, with values that can be compared."""
        return [name for name in space if name in self.space and _can_compare(space[name], self.space[name])]


def _can_compare(one: Dimension, other: Dimension) -> bool:
    if isinstance(one, Choice) and isinstance(other, Choice):
        return any(map(one.contains, other.choices))
    choices = [value for each in (one, other) if isinstance(each, Choice) for value in each.choices]
    return not choices or any(type(value) in (int, float) for value in choices)
