"""Building an optimizer from its name, such as `de`, `lde` or `lde=DIR`."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from branchwork.errors import UserError
from branchwork.metabbo.checkpoint import SHIPPED, Checkpoint, Provenance
from branchwork.metabbo.registry import LEARNED, is_learned, optimizer_class

if TYPE_CHECKING:
    from branchwork.metabbo.optimizers.protocol import Optimizer

UNTRAINED = "untrained"


@dataclass(frozen=True)
class Contender:
    """An optimizer's name with its weights, so that a machine that shares no disk with ours can build it."""

    kind: str
    checkpoint: Checkpoint | None = None

    @classmethod
    def named(cls, name: str) -> "Contender":
        kind, has_source, source = name.partition("=")
        if not is_learned(kind):
            if has_source:
                raise UserError(f"{kind} is not a learned optimizer, so it takes no checkpoint")
            return cls(kind)
        if source not in ("", UNTRAINED):
            checkpoint = Checkpoint.load(Path(source).expanduser())
            if checkpoint.provenance.optimizer != kind:
                raise UserError(
                    f"{source} holds weights for {checkpoint.provenance.optimizer}, not for {kind}"
                )
            return cls(kind, checkpoint)
        if source == UNTRAINED:
            if kind in LEARNED:
                return cls(kind, Checkpoint.load(SHIPPED / kind).untrained())
            return cls(kind, Checkpoint(Provenance(optimizer=kind, origin=0)))
        if has_source or kind not in LEARNED:
            raise UserError(f"name a checkpoint folder: {kind}=DIR")
        return cls(kind, Checkpoint.load(SHIPPED / kind))

    def build(self, device: str = "cpu") -> "Optimizer[Any]":
        from branchwork.metabbo.learned.steered import Steered, load_policy

        if self.kind == "pilot" and self.checkpoint and self.checkpoint.provenance.version > 1:
            from branchwork.metabbo.learned.pilot.optimizer import Pilot

            return Pilot.load(self.checkpoint)
        built = optimizer_class(self.kind)()
        return (
            Steered(built, load_policy(built, self.checkpoint).to(device).eval())
            if self.checkpoint
            else built
        )


def optimizer(name: str, device: str = "cpu") -> "Optimizer[Any]":
    """A learned optimizer's bare name means its shipped weights; `lde=DIR` and `lde=untrained` others."""
    return Contender.named(name).build(device)
