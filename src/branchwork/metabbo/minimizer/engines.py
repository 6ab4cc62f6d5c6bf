"""One run of any optimizer, in NumPy's terms."""

from typing import Any, Protocol

from branchwork.errors import UserError
from branchwork.metabbo.contenders import Contender
from branchwork.metabbo.learned.pilot.policy import PilotPolicy
from branchwork.metabbo.learned.pilot.search import Chooser
from branchwork.metabbo.outcomes import Floats
from branchwork.runtime.tensors import one_thread


class Engine(Protocol):
    points: Floats
    """The next to evaluate, `(n, dim)` in the unit cube."""

    def tell(self, values: Floats) -> None: ...


def resolve(optimizer: Any) -> tuple[Chooser, None] | tuple[None, Any]:
    """Pilot's policy, which needs no tensors; or else an `Optimizer`."""
    if optimizer is None or isinstance(optimizer, str):
        contender = Contender.named("pilot" if optimizer is None else optimizer)
        if contender.checkpoint and contender.kind == "pilot" and contender.checkpoint.provenance.version > 1:
            return PilotPolicy.load(contender.checkpoint), None
        return None, contender.build()
    from branchwork.metabbo.learned.pilot.optimizer import Pilot

    if isinstance(optimizer, Pilot):
        return optimizer.choose, None
    if isinstance(optimizer, type) or not all(hasattr(optimizer, name) for name in ("start", "ask", "tell")):
        raise UserError(
            f"optimizer should be a name, or an object with start, ask and tell, not {optimizer!r:.60}"
        )
    return None, optimizer


class TensorEngine:
    """Runs a torch optimizer on one thread: more would not help, and would slow the user's function."""

    def __init__(self, optimizer: Any, dim: int, budget: int, seed: int, start: Floats | None) -> None:
        import torch

        from branchwork.metabbo.optimizers.protocol import Arena

        self._optimizer, self._dim = optimizer, dim
        generator, first = torch.Generator().manual_seed(seed), None if start is None else torch.tensor(start)
        self._state = optimizer.start(Arena(1, dim, budget, generator, start=first))
        with one_thread():
            self._ask()
        if start is not None:  # it replaces the first individual, as in SciPy's differential_evolution
            self._asked[0, 0], self.points[0] = torch.from_numpy(start), start

    @one_thread()
    def tell(self, values: Floats) -> None:
        self._optimizer.tell(self._state, self._asked, self._asked.new_tensor(values[None]))
        self._ask()

    def _ask(self) -> None:
        self._asked = asked = self._optimizer.ask(self._state)
        shape = tuple(getattr(asked, "shape", ()))
        if len(shape) != 3 or shape[::2] != (1, self._dim) or not shape[1]:
            raise UserError(f"ask() should return points of shape (1, n, {self._dim}), not {shape}")
        self.points: Floats = asked[0].detach().double().clamp(0, 1).numpy()
