"""The items of a MetaBBO data set, and its named splits."""

from collections.abc import Iterable, Sequence
from itertools import product
from typing import Annotated, Literal

from pydantic import Field

from branchwork.config.base import Frozen

Function = Annotated[int, Field(ge=1, le=24)]
Instance = Annotated[int, Field(ge=1, le=100_000)]  # COCO's seeds overflow a little beyond 200,000
Dimension = Annotated[int, Field(ge=2, le=40)]
SplitName = Literal["difficult", "easy", "instances"]

ALL_FUNCTIONS = tuple(range(1, 25))
FEW_FUNCTIONS = (1, 2, 3, 5, 15, 16, 17, 21)
OTHER_FUNCTIONS = tuple(function for function in ALL_FUNCTIONS if function not in FEW_FUNCTIONS)

_TRAINED_AND_TESTED = {
    "difficult": (FEW_FUNCTIONS, OTHER_FUNCTIONS),
    "easy": (OTHER_FUNCTIONS, FEW_FUNCTIONS),
    "instances": (ALL_FUNCTIONS, ALL_FUNCTIONS),
}
_TEST_INSTANCES, _VAL_INSTANCES, _TRAIN_INSTANCES = range(1, 6), range(6, 9), range(11, 41)


class Item(Frozen):
    function: Function
    instance: Instance
    dim: Dimension
    variant: int = Field(0, ge=0)
    """Above 0, the seed of a distortion: a new problem made from COCO's."""


def grid(functions: Iterable[int], instances: Iterable[int], dim: int, variants: int = 0) -> list[Item]:
    return [
        Item(function=function, instance=instance, dim=dim, variant=variant)
        for function, instance, variant in product(functions, instances, range(variants + 1))
    ]


def named_split(
    name: SplitName, dim: int, variants: int = 0, skip: Iterable[int] = ()
) -> dict[str, list[Item]]:
    """Validation is other instances of the training functions. Variants and `skip` leave the test alone."""
    trained, tested = _TRAINED_AND_TESTED[name]
    trained = tuple(sorted(set(trained) - set(skip)))
    return {
        "train": grid(trained, _TRAIN_INSTANCES, dim, variants),
        "val": grid(trained, _VAL_INSTANCES, dim, variants),
        "test": grid(tested, _TEST_INSTANCES, dim),
    }


def by_dimension(items: Sequence[Item]) -> list[list[int]]:
    """The items' positions, in one list for each dimension: only those can share a tensor."""
    positions: dict[int, list[int]] = {}
    for position, item in enumerate(items):
        positions.setdefault(item.dim, []).append(position)
    return list(positions.values())
