"""What a suite of problems provides. Importing this loads no torch."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, Protocol

from branchwork.errors import UserError
from branchwork.metabbo.problems.key import ProblemKey

if TYPE_CHECKING:
    from branchwork.metabbo.measures.protocol import Measure
    from branchwork.metabbo.problems.protocol import Problem

SplitName = Literal["difficult", "easy", "instances"]
Part = tuple[Sequence[int], Sequence[int]]
"""The functions and the instances of one part of a split."""

_MOST_INSTANCES = 100_000  # COCO's seeds overflow a little beyond 200,000
_TEST_INSTANCES, _VAL_INSTANCES, _TRAIN_INSTANCES = range(1, 6), range(6, 9), range(11, 41)


class Suite(Protocol):
    """Numbered problems. Subclass it, set `functions` and write `problem`; the rest is optional."""

    functions: Sequence[int]
    """The numbers of its functions."""
    instances: Sequence[int] = range(1, _MOST_INSTANCES + 1)
    objectives: Sequence[int] = (1,)
    """The numbers of objectives that can be asked for."""

    def problem(self, item: ProblemKey) -> "Problem":
        """Build the problem with the item's `function`, `instance`, `dim` and number of `objectives`.

        These have been checked against the suite's own. All runs of one problem are evaluated in one call.
        """

    def dims(self, function: int, objectives: int) -> Sequence[int]:
        """The dimensions in which a function exists."""
        return range(1, 10_001)

    def default_dim(self, function: int, objectives: int) -> int:
        """The dimension to use where none is given."""
        dims = self.dims(function, objectives)
        return 10 if 10 in dims else dims[0]

    def default_objectives(self) -> int:
        """The number of objectives to use where none is given."""
        return self.objectives[0]

    def tasks(self, function: int) -> int:
        """How many tasks a function has. It only sizes the batches, so that they fit in memory."""
        return 1

    def training_functions(self) -> Sequence[int]:
        """The functions that the split `difficult` trains on: by default every third."""
        return self.functions[::3]

    def split(self, name: SplitName) -> dict[str, Part]:
        """The functions and instances under "train", "val" and "test".

        Validation uses other instances of the training functions, or in a suite without instances every
        third of those functions, which then is not trained on.

        Raises:
            UserError: The suite has too few functions or instances for that split.
        """
        few = self.training_functions()
        others = [function for function in self.functions if function not in few]
        trained, tested = {"difficult": (few, others), "easy": (others, few)}.get(name, (self.functions,) * 2)
        if not trained or not tested:
            raise UserError(f"the split {name} needs more functions than this suite has; use instances")
        if len(self.instances) < _TRAIN_INSTANCES[-1]:
            if name == "instances":
                raise UserError("this suite has too few instances to split by; use difficult or easy")
            if not (held_out := trained[1::3]):
                raise UserError(f"the split {name} needs two training functions: one is kept for validation")
            parts = {
                "train": [one for one in trained if one not in held_out],
                "val": held_out,
                "test": tested,
            }
            return {part: (functions, self.instances) for part, functions in parts.items()}
        train, val, test = (
            self.instances[places.start - 1 : places.stop - 1]
            for places in (_TRAIN_INSTANCES, _VAL_INSTANCES, _TEST_INSTANCES)
        )
        return {"train": (trained, train), "val": (trained, val), "test": (tested, test)}

    def measure(self, problems: Sequence["Problem"], device: str) -> "Measure | None":
        """A new measure for one run on each problem. None means the share of COCO's targets.

        The default goes by the kind of problem: hypervolume, peak ratio, each task's error, or targets.
        """
        from branchwork.metabbo.measures.choice import measure_for

        return measure_for(problems, device)
