"""Checks that an agent keeps the protocol. Every built-in agent passes them."""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from pydantic import TypeAdapter, ValidationError

from branchwork.agents.protocol import Context, Observation, Parent
from branchwork.agents.sampling import Random
from branchwork.agents.streams.recorder import Recorder
from branchwork.config.base import explain
from branchwork.config.space import Space

_SPACE = {
    "lr": {"low": 1e-4, "high": 1.0, "log": True},
    "layers": {"low": 1, "high": 4, "type": "int"},
    "activation": {"choices": ["relu", "tanh"]},
}
_Make = Callable[[], Recorder]


def check_agent(cls: Callable[..., Any], space: Any = None, **options: Any) -> None:
    """Run an agent through the situations that a campaign can put it in.

    Args:
        cls: The agent's class.
        space: Written as in a campaign file. By default a log range, an integer and a choice.
        **options: Passed on to the class.

    Raises:
        AssertionError: The agent breaks a rule, which the message names.
        UserError: `space` is not valid.
    """
    make, histories = _prepare(cls, space, options)
    with _rule("it proposes before it is told anything, in batches too"):
        _require(len(make().ask(3)[1]) == 3, "ask(3) gave fewer than 3 points")
    for situation, history in histories.items():
        with _rule(f"it proposes and reports with {situation}"):
            _exercise(make(), history, asks=True)
    with _rule("the same seed and observations give the same proposals"):
        first, second = (_told(make(), histories["ordinary scores"]).ask(2)[1] for _ in range(2))
        _require(first == second, f"{first} and {second} differ")


def check_observer(cls: Callable[..., Any], space: Any = None, **options: Any) -> None:
    """Check an agent that only reports. Takes the same arguments as `check_agent`, and raises as it does."""
    make, histories = _prepare(cls, space, options)
    for situation, history in histories.items():
        with _rule(f"it reports with {situation}"):
            _exercise(make(), history, asks=False)


def _prepare(
    cls: Callable[..., Any], space: Any, options: dict[str, Any]
) -> tuple[_Make, dict[str, list[Observation]]]:
    try:
        space = TypeAdapter(Space).validate_python(_SPACE if space is None else space)
    except ValidationError as error:
        raise explain(error, "space") from None
    build = partial(cls, space, **{"seed": 1, "goal": "maximize", **options})
    generator, points = random.Random(0), Random(space).ask(12)[1]

    def history(score: Callable[[int], float | None], inherit: bool = False) -> list[Observation]:
        observations = []
        for i, x in enumerate(points):
            y = score(i)
            parent = Parent(id=f"e{i - 1}", score=i - 1, depth=i - 1) if inherit and i else None
            scores = () if y is None else (0.0, y, 2 * y)
            observations.append(Observation(x, y, Context(id=f"e{i}", parent=parent, scores=scores)))
        return observations

    return lambda: Recorder(build(), space), {
        "ordinary scores": history(lambda _: generator.random()),
        "constant scores": history(lambda _: 1.0),
        "some failures (y is None)": history(lambda i: generator.random() if i % 3 else None),
        "nothing but failures (y is None)": history(lambda _: None),
        "children that inherit": history(float, inherit=True),
    }


def _exercise(agent: Recorder, history: list[Observation], *, asks: bool) -> None:
    """Tell, report and ask in turn. The recorder raises for a bad point or a document of changed form."""
    for known in (history[:0], history[:1], history[1:]):
        _told(agent, known).report()
        if asks:
            agent.ask(2, Context(parent=known[-1].context.parent if known else None))


def _told(agent: Recorder, history: list[Observation]) -> Recorder:
    for observation in history:
        agent.tell(*observation)
    return agent


def _require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise ValueError(otherwise)


@contextmanager
def _rule(rule: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise AssertionError(f"the agent breaks the rule that {rule}: {error}") from error
