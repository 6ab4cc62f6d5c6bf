"""Minimising a smooth function by L-BFGS (Nocedal and Wright 2006, "Numerical Optimization")."""

from collections.abc import Callable

import numpy as np

from branchwork.agents.scaling import Array

Loss = Callable[[Array], tuple[float, Array]]
"""From a point to the value and the gradient there."""

_DECREASE, _CURVATURE = 1e-3, 0.9
"""The constants of the Wolfe conditions (equation 3.6)."""
_MOST_TRIES = 20


def minimize(loss: Loss, start: Array, *, steps: int, tolerance: float) -> Array:
    """The point that is reached from `start` after at most `steps` steps.

    The search ends early once a step gains less than `tolerance` times the size of the loss (or times 1, if
    that is more), or no step is found.
    """
    x, (value, gradient) = start, loss(start)
    history: list[tuple[Array, Array]] = []
    for _ in range(steps):
        if not gradient.any():
            break
        found = _line_search(loss, x, value, gradient, _direction(gradient, history))
        if found is None:
            break
        history.append((found[0] - x, found[2] - gradient))
        before, (x, value, gradient) = value, found
        if before - value <= tolerance * max(abs(before), abs(value), 1):
            break
    return x


def _direction(gradient: Array, history: list[tuple[Array, Array]]) -> Array:
    """The quasi-Newton step (algorithm 7.4), given each earlier step s and its change of gradient y."""
    if not history:
        return np.asarray(-gradient / np.linalg.norm(gradient))
    direction, alphas = -gradient, []
    for s, y in reversed(history):
        alphas.append(s @ direction / (s @ y))
        direction -= alphas[-1] * y
    s, y = history[-1]
    direction *= s @ y / (y @ y)
    for s, y in history:
        direction += (alphas.pop() - y @ direction / (s @ y)) * s
    return direction


def _line_search(
    loss: Loss, x: Array, value: float, gradient: Array, direction: Array
) -> tuple[Array, float, Array] | None:
    """A point along `direction` that meets the Wolfe conditions, with its value and gradient, or None."""
    slope, too_short, length, too_long = gradient @ direction, 0.0, 1.0, np.inf
    for _ in range(_MOST_TRIES):
        point = x + length * direction
        new_value, new_gradient = loss(point)
        if new_value > value + _DECREASE * length * slope:
            too_long = length
        elif new_gradient @ direction < _CURVATURE * slope:
            too_short = length
        else:
            return point, new_value, new_gradient
        length = min(4 * length, (too_short + too_long) / 2)
    return None
