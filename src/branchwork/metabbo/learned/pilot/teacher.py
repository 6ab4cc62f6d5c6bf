"""Hand-written rules that are told what kind of problem it is and how far each run is from the optimum.

No optimizer can know either. The policy learns to predict these rules' choices from what it can see, which
takes far fewer episodes than learning from rewards alone.
"""

from dataclasses import dataclass

from branchwork.metabbo.learned.pilot.actions import CONTINUE, LAUNCHES, NAMES, RESUME_BEST, RESUME_CMAES
from branchwork.metabbo.learned.pilot.generated import Generated
from branchwork.metabbo.learned.pilot.portfolio import PartRun, Portfolio

_LAST_SHARE = 0.07  # of the budget, which goes to the run that found the best point


@dataclass(frozen=True)
class Teacher:
    problem: Generated

    def __call__(self, p: Portfolio) -> int:
        allowed = p.allowed()
        if p.evaluations > (1 - _LAST_SHARE) * p.budget and (allowed[RESUME_BEST] or allowed[CONTINUE]):
            return RESUME_BEST if allowed[RESUME_BEST] else CONTINUE
        for action, run in ((CONTINUE, p.active), (RESUME_BEST, p.leader), (RESUME_CMAES, p.paused)):
            if run and allowed[action] and self._promising(p, run):
                return action
        return next(action for action in map(NAMES.index, self._launches(p)) if allowed[action])

    def _promising(self, p: Portfolio, run: PartRun) -> bool:
        problem, part, leads = self.problem, LAUNCHES[run.launch].part, run is p.leader
        error, gain = float(problem.error(run.x[None])[0]), sum(run.gains[-2:])
        if part == "sweep":
            return problem.coupling < 2 and problem.kind != "bowl"
        if part == "separable":
            hopeful = run.evaluations < 120 * p.dim or gain > 0.1 * error
            return run.part.fit > 0.5 and hopeful and (problem.kind != "bowl" or gain > 0.1 * error)
        smooth_bowl = problem.kind == "bowl" and not problem.plateau and not problem.noise
        if part == "bfgs":
            if smooth_bowl:
                return gain > 0.02 * error
            if problem.kind in ("basins", "wells") and not problem.noise:
                return run.gains[-1] > (1e-3 if leads else 0.3) * error
            return run.gains[-1] > (0.15 if leads else 1) * error
        if problem.kind == "basins" and not problem.noise:
            return run.part.spread > 0.3 * error and run.part.step < 0.05
        if smooth_bowl:
            return leads or run.part.spread > 1e-3 * error
        long_enough = run.evaluations > 120 * p.dim * LAUNCHES[run.launch].population ** 0.7
        stagnant = long_enough and not any(run.gains[-3:])
        return run.part.spread > (0.004 if leads else 0.03) * error and not stagnant

    def _launches(self, p: Portfolio) -> list[str]:
        """The launches that the teacher would make, best first. The last is always allowed."""
        problem, left = self.problem, (p.budget - p.evaluations) / p.dim
        runs = {name: tally.runs for name, tally in zip(NAMES, p.tallies, strict=True)}
        fresh = "surrogate" if left < 250 else "cma3" if left < 800 else "cma6"

        def least_used(*names: str) -> list[str]:
            return sorted(names, key=runs.__getitem__)

        if not runs["bfgs"] and not problem.noise:
            return ["bfgs"]
        if problem.kind == "bowl" and not problem.plateau and not problem.noise:
            return least_used("bfgs-best", "cma-handover", "bfgs")
        if problem.coupling == 0 and p.leader and LAUNCHES[p.leader.launch].part == "separable":
            return ["bfgs-best", fresh]
        if not runs["separable"] and not problem.noise and (left > 40 or problem.coupling == 0):
            return ["separable", fresh]
        # Where there is time, two more descents tell smooth basins from a rugged slope at little cost.
        if not problem.noise and (problem.kind == "basins" or (left > 600 and runs["bfgs"] < 3)):
            return ["bfgs"]
        if problem.kind == "wells" and not problem.noise:
            if problem.coupling < 2:
                return [*least_used("sweep", "bfgs-best", "bfgs-near"), "bfgs-near"]
            return ["bfgs-near" if runs[fresh] or left < 100 else fresh]
        if problem.kind == "bowl" and not runs["surrogate"] and left < 800:
            return ["surrogate"]
        if not runs["surrogate"] + runs["cma3"] + runs["cma6"]:
            return [fresh]
        if problem.kind == "ripples":
            return least_used(*(["sweep"] if problem.coupling < 2 else []), "cma-wide", fresh)
        if problem.kind == "fractal":
            return least_used("cma-narrow", "cma-local", fresh)
        nearby = "cma-narrow" if problem.kind == "rings" else "cma-wide"
        return least_used(fresh, nearby) if left > 800 else least_used(nearby, "cma-wide", fresh)
