"""`minimize`: the loop that evaluates a `Minimizer`'s points."""

import inspect
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from branchwork.errors import UserError
from branchwork.metabbo.arguments import number, whole
from branchwork.metabbo.minimizer.ask_tell import Minimizer
from branchwork.metabbo.minimizer.result import Minimum
from branchwork.metabbo.outcomes import Floats

if TYPE_CHECKING:
    from branchwork.metabbo.optimizers.protocol import Optimizer
    from branchwork.metabbo.problems.spread import VectorMode


def minimize(
    f: Callable[..., Any],
    bounds: Iterable[Iterable[float]] | Any,
    budget: int,
    *,
    args: Any = (),
    x0: Any = None,
    integrality: Any = None,
    constraints: Any = (),
    callback: Callable[..., Any] | None = None,
    target: float | None = None,
    optimizer: "str | Optimizer[Any] | None" = None,
    seed: int = 0,
    batched: bool = False,
    mode: "VectorMode" = "tensor",
    workers: int | None = None,
) -> Minimum:
    """Search for the lowest value of `f` within `bounds`, in `budget` evaluations.

    Args:
        f: takes a NumPy point and returns a number. NaN, infinities and masked values rank last.
        bounds: one finite (low, high) pair for each variable, or SciPy's `Bounds`.
        budget: how many times `f` is evaluated, unless `target` or `callback` ends the search sooner.
        args: further arguments for `f`.
        x0: the first point, where pilot, cmaes and bipop start. By default pilot starts at the centre.
        integrality: for each variable, or for all at once, whether it takes only whole numbers.
        constraints: one or a list of SciPy's `LinearConstraint`, `NonlinearConstraint` and `Bounds`, or of
            dicts with `type` and `fun`. They should be cheap: they are called many times for each point.
        callback: called after each batch of points with the best point so far, or with a `Minimum` if its
            argument is named `intermediate_result`. It ends the search by returning True or by raising
            `StopIteration`.
        target: end the search at the first feasible value that is this low.
        optimizer: a name as `bench` takes it, or an `Optimizer`. The default is `pilot`.
        seed: decides every random choice.
        batched: whether `f` takes a float64 tensor `(n, dim)` and returns n numbers.
        mode: `subproc` or `ray` spreads each batch of points over workers, for a slow `f`.
        workers: how many; by default one for each CPU.

    Raises:
        UserError: if an argument is wrong, or `f` returns something that is no number, or never a finite one.
        BaseException: whatever `f`, a constraint or `callback` raises, and `KeyboardInterrupt`. Its attribute
            `minimum` holds the best point and the history up to then, or None if no value was finite yet.
    """
    if not callable(f):
        raise UserError(f"f should be a function, not {f!r:.60}")
    if not isinstance(mode, str):
        raise UserError(f"mode should be 'tensor', 'subproc' or 'ray', not {mode!r:.60}")
    if not isinstance(batched, int | np.bool_):
        raise UserError(f"batched should be True or False, not {batched!r:.60}")
    workers = None if workers is None else whole("workers", workers, 1)
    stops = None if callback is None else _stopper(callback)
    extra = args if isinstance(args, tuple) else (args,)
    function = (lambda x: f(x, *extra)) if extra else f
    minimizer = Minimizer(
        bounds,
        budget,
        x0=x0,
        integrality=integrality,
        constraints=constraints,
        target=target,
        optimizer=optimizer,
        seed=seed,
    )
    try:
        with _evaluator(function, minimizer, batched, mode, workers) as evaluate:
            while not minimizer.done:
                evaluate(minimizer.ask())
                if stops and (found := minimizer._minimum()) and stops(found):
                    return minimizer._minimum("the callback ended the search") or found
    except BaseException as error:
        vars(error)["minimum"] = found = minimizer._minimum(f"{type(error).__name__} ended the search")
        if found:
            error.add_note(
                f"The best of {found.evaluations} evaluations was {found.value!r}, at {found.x.tolist()}. "
                "This exception's attribute `minimum` holds that and the history."
            )
        raise
    return minimizer.result


@contextmanager
def _evaluator(
    f: Callable[[Any], Any], minimizer: Minimizer, batched: bool, mode: "VectorMode", workers: int | None
) -> Iterator[Callable[[Floats], None]]:
    """Yields a function that evaluates the waiting points and records their values."""

    def in_turn(points: Floats) -> None:
        rows, values = minimizer._waiting, list[float]()
        try:
            for row, point in zip(rows, points, strict=True):
                values.append(value := number(f(point)))
                if -math.inf < value <= minimizer._target and not minimizer._violations[row]:
                    break
        finally:
            minimizer._record(rows[: len(values)], np.array(values))

    if mode == "tensor" and not batched:
        yield in_turn
        return
    import torch

    from branchwork.metabbo.problems.custom import from_function
    from branchwork.metabbo.problems.spread import combiner

    with combiner(mode, workers) as combine:
        problem = from_function(f, minimizer._domain.given_bounds, batched=batched)
        objective = combine([problem], torch.device("cpu"))
        yield lambda points: minimizer._record(
            minimizer._waiting, objective(torch.from_numpy(points)[None])[0].numpy()
        )


def _stopper(callback: Callable[..., Any]) -> Callable[[Minimum], bool]:
    """Calls `callback` as SciPy would, and returns whether it asked to stop."""
    if not callable(callback):
        raise UserError(f"callback should be a function, not {callback!r:.60}")
    try:
        signature = inspect.signature(callback)
    except ValueError:  # some built-in functions have none
        signature = inspect.signature(lambda x: None)
    wants_result = set(signature.parameters) == {"intermediate_result"}
    if not wants_result:
        try:
            signature.bind(None)
        except TypeError:
            raise UserError(
                f"callback should take one argument, x or intermediate_result, not {signature}"
            ) from None

    def stops(found: Minimum) -> bool:
        try:
            answer = callback(intermediate_result=found) if wants_result else callback(found.x)
        except StopIteration:
            return True
        return isinstance(answer, bool | np.bool_) and bool(answer)

    return stops
