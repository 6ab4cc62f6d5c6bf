"""Batch plans: which items, or which simulator seed, each step of training gets."""

import math
import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from operator import index as index_of
from typing import Generic, Literal, Self, SupportsIndex, TypeVar

from branchwork.data.names import SplitName, split_name
from branchwork.errors import UserError
from branchwork.runtime.seeds import derive_seed

T = TypeVar("T")
U = TypeVar("U")


@dataclass(frozen=True)
class Batch(Generic[T]):
    """`size` items in `payload`; for a simulator it is empty, and `seed` defines the batch."""

    phase: Literal["train", "eval"]
    split: SplitName
    seed: int
    size: int
    payload: tuple[T, ...] = ()


class BatchPlanner(Generic[T]):
    """An endless iterator of training batches, epoch after epoch. `items=None` is a simulator.

    An epoch has `steps * accumulation` batches, all of `batch_size`. By default `steps` is the
    fewest that cover the items.
    """

    def __init__(
        self,
        items: Sequence[T] | None,
        *,
        batch_size: int,
        seed: int,
        steps: int | None = None,
        accumulation: int = 1,
    ) -> None:
        if items is not None and len(items) == 0:
            raise UserError("there are no training items to draw batches from")
        _require_positive(batch_size=batch_size, steps=steps, accumulation=accumulation)
        if not isinstance(seed, SupportsIndex):
            raise UserError(f"seed must be a whole number, not {seed!r}")
        self._items = () if items is None else tuple(items)
        self._batch_size = int(batch_size)
        self._seed = int(seed)
        steps = steps or max(1, math.ceil(len(self._items) / (batch_size * accumulation)))
        self._batches_per_epoch = int(steps * accumulation)
        self._drawn = 0
        self._upcoming = self._batches_from(0)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Batch[T]:
        self._drawn += 1
        return next(self._upcoming)

    def plan(self, epoch: int) -> list[Batch[T]]:
        """The batches of `epoch`: a pure function of the seed and the epoch."""
        epoch = index_of(epoch)
        items = self._shuffled_passes(epoch)
        return [
            Batch(
                phase="train",
                split="train",
                seed=derive_seed(self._seed, "batch", epoch, index),
                size=self._batch_size,
                payload=tuple(islice(items, self._batch_size)),
            )
            for index in range(self._batches_per_epoch)
        ]

    def evaluation(
        self, split: str, items: Sequence[U] | None, *, limit: int | None = None
    ) -> list[Batch[U]]:
        """The first `limit` of `items` in order; for a simulator, `limit` episodes."""
        _require_positive(limit=limit)
        name = split_name(split)
        if items is None and limit is None:
            raise UserError("a simulator has no end, so its evaluation needs a limit")
        taken = () if items is None else tuple(items[:limit])
        total = limit if items is None and limit else len(taken)
        return [
            Batch(
                phase="eval",
                split=name,
                seed=derive_seed(self._seed, "evaluation", name, index),
                size=min(self._batch_size, total - start),
                payload=taken[start : start + self._batch_size],
            )
            for index, start in enumerate(range(0, total, self._batch_size))
        ]

    def state_dict(self) -> dict[str, int]:
        """The position of the next batch, ready for `json.dumps`."""
        epoch, batch = divmod(self._drawn, self._batches_per_epoch)
        return {"epoch": epoch, "batch": batch}

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        """Go on from the position of a planner that was built with the same arguments."""
        self._drawn = state["epoch"] * self._batches_per_epoch + state["batch"]
        self._upcoming = self._batches_from(self._drawn)

    def _batches_from(self, position: int) -> Iterator[Batch[T]]:
        epoch, done = divmod(position, self._batches_per_epoch)
        while True:
            yield from self.plan(epoch)[done:]
            epoch, done = epoch + 1, 0

    def _shuffled_passes(self, epoch: int) -> Iterator[T]:
        rng = random.Random(derive_seed(self._seed, "order", epoch))
        while self._items:
            yield from rng.sample(self._items, len(self._items))


def _require_positive(**counts: int | None) -> None:
    for name, count in counts.items():
        if count is not None and not isinstance(count, SupportsIndex):
            raise UserError(f"{name} must be a whole number, not {count!r}")
        if count is not None and count < 1:
            raise UserError(f"{name} must be at least 1, not {count}")
