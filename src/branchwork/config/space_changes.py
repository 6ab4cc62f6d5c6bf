"""What earlier experiments mean in a space that has changed since they ran."""

from collections.abc import Mapping

from branchwork.config.space import Params, Range, Space, in_dependency_order, is_active


def in_current_space(space: Space, params: Params) -> Params | None:
    """An earlier experiment's params, with defaults for added parameters and without inactive ones.

    A number outside a narrowed range stays as it is. Returns None if a value has no place on its
    parameter's scale at all, such as a choice that was removed, or is missing and has no default.
    """
    point, lacking = _translated(space, params)
    return None if point is None or lacking else {name: point[name] for name in space if name in point}


def fits(space: Space, params: Params) -> bool:
    """Whether each of `params` is a value of its parameter."""
    return all(name in space and space[name].contains(value) for name, value in params.items())


def trace_values(space: Space, params: Params) -> Params | None:
    """The `per: trace` values that a child of `params` keeps; None if the space no longer holds them."""
    kept = in_current_space({name: axis for name, axis in space.items() if axis.per == "trace"}, params)
    return kept if kept is not None and fits(space, kept) else None


def breaking_changes(before: Space, after: Space, earlier: Mapping[str, Params]) -> list[str]:
    """Why a campaign cannot go on in the space `after`; empty if it can.

    Args:
        before: The space that it has run in.
        after: The new space.
        earlier: The params of its experiments, by id.
    """
    reasons = {
        name: f"space.{name}.per was {before[name].per!r} and is now {after[name].per!r}"
        for name in after
        if name in before and before[name].per != after[name].per
    }
    for id, params in earlier.items():
        point, lacking = _translated(after, params)
        if point is None:
            continue
        for name in lacking:
            reasons.setdefault(
                name, f"space.{name} was not a parameter of {id}; give the value that it had as `default`"
            )
        for name in [name for name in params if name not in after]:
            reasons.setdefault(name, f"space.{name} was removed; to stop searching it, leave it one choice")
    return list(reasons.values())


def _translated(space: Space, params: Params) -> tuple[Params | None, list[str]]:
    """The values that are known, and the names of the active parameters that have none."""
    point: Params = {}
    lacking = []
    for name in in_dependency_order(space):
        axis = space[name]
        if not is_active(space, name, point):
            continue
        value = params.get(name, axis.default)
        if name not in params and not axis.has_default:
            lacking.append(name)
        elif axis.contains(value):
            point[name] = axis.check(value)
        elif isinstance(axis, Range) and _is_number(value, positive=axis.log):
            point[name] = value
        else:
            return None, []
    return point, lacking


def _is_number(value: object, *, positive: bool) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and (value > 0 or not positive)
