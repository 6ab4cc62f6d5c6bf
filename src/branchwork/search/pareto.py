"""The experiments that no other beats on the score and on every objective at once."""

from operator import ge

from branchwork.config.campaign import SIGN
from branchwork.search.history import Experiment, History


def pareto_front(history: History) -> list[Experiment]:
    """Best score first. Empty without `objectives`.

    Only experiments that can win, and that reported every objective, count. Of equals, the earliest does.
    """
    signs = {name: SIGN[goal] for name, goal in history.campaign.objectives.items()}
    if not signs:
        return []
    points: dict[tuple[float, ...], Experiment] = {}
    for experiment in history.experiments.values():
        metrics = experiment.result.metrics
        if experiment.merit is not None and signs.keys() <= metrics.keys() and history.can_win(experiment):
            point = (experiment.merit, *(sign * metrics[name] for name, sign in signs.items()))
            points.setdefault(point, experiment)
    front: list[tuple[float, ...]] = []
    for point in sorted(points, reverse=True):  # so only an earlier point can beat it
        rivals = front[-1:] if len(signs) == 1 else reversed(front)
        if not any(all(map(ge, rival, point)) for rival in rivals):
            front.append(point)
    return [points[point] for point in front]
