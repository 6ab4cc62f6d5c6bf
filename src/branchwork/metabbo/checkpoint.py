"""A policy's weights and their history, as one safetensors file. Reading one needs no torch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from branchwork.config.base import Frozen, explain
from branchwork.errors import UserError
from branchwork.runtime.drafts import replacing

FILE_NAME = "policy.safetensors"
SHIPPED = Path(__file__).parent / "weights"

Arrays = dict[str, NDArray[Any]]


class Provenance(Frozen):
    format: Literal[1] = 1
    optimizer: str
    origin: int
    """The seed of the untrained weights."""
    seconds: float = 0
    """CPU time of training, along the line of first parents."""
    functions: tuple[int, ...] = ()
    """The numbers of the functions that it was trained on."""
    suite: str = "bbob"
    """The suite that `functions` belong to."""
    version: int = 1
    """The version of the optimizer's design. Only `pilot` has a second one."""


@dataclass(frozen=True)
class Checkpoint:
    provenance: Provenance
    weights: Arrays | None = None
    """None stands for the untrained weights."""

    @classmethod
    def load(cls, folder: Path) -> "Checkpoint":
        """Read a checkpoint folder, or one that `branchwork export` wrote. Raises a UserError for others."""
        path = folder / "checkpoint" / FILE_NAME if (folder / "checkpoint").is_dir() else folder / FILE_NAME
        if not path.is_file():
            raise UserError(f"{folder} is not a checkpoint folder: there is no {path}")
        weights, note = read_arrays(path)
        try:
            return cls(Provenance.model_validate_json(note), weights)
        except ValidationError as error:
            raise UserError(f"{path} is not a policy that this version reads: {explain(error)}") from None

    def save(self, folder: Path) -> None:
        write_arrays(folder / FILE_NAME, self.weights or {}, self.provenance.model_dump_json())

    def untrained(self) -> "Checkpoint":
        return Checkpoint(
            Provenance(**self.provenance.model_dump(include={"optimizer", "origin", "version"}))
        )


def merge(parents: Sequence[Checkpoint]) -> Checkpoint:
    """The mean of those parents that grew from the same untrained weights as the first."""
    best = parents[0]
    kin = [parent for parent in parents if parent.untrained() == best.untrained()]
    weights = [parent.weights for parent in kin if parent.weights is not None]
    mean = {
        name: np.mean([one[name] for one in weights], 0).astype(a.dtype) for name, a in weights[0].items()
    }
    functions = sorted({function for parent in kin for function in parent.provenance.functions})
    return Checkpoint(
        best.provenance.replace(functions=functions), {k: np.asarray(v) for k, v in mean.items()}
    )


def write_arrays(path: Path, arrays: Mapping[str, NDArray[Any]], note: str) -> None:
    with replacing(path) as draft:
        save_file(dict(arrays), draft, metadata={"branchwork": note})


def read_arrays(path: Path) -> tuple[Arrays, str]:
    try:
        with safe_open(path, "numpy") as file:
            names = file.keys()
            return {name: file.get_tensor(name) for name in names}, (file.metadata() or {}).get(
                "branchwork", "{}"
            )
    except (SafetensorError, OSError) as error:
        raise UserError(f"cannot read {path}: {error}") from None
