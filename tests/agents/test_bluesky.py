"""A real RunEngine, with ophyd's simulated motor and detector."""

import pytest
from bluesky import RunEngine
from bluesky_adaptive import acquire_baseline, optimize
from bluesky_adaptive.protocols import OptimizationProblem
from ophyd.sim import SynAxis, SynGauss

from branchwork.agents import GP, BlueskyOptimizer, Recorder, Sequential
from branchwork.errors import UserError

SPACE = {"motor": {"low": -5, "high": 5}}


class Beamline:
    def __init__(self):
        self.motor = SynAxis(name="motor")
        self.detector = SynGauss("detector", self.motor, "motor", center=1.7, Imax=10, sigma=1)
        self.engine, self.readings = RunEngine(context_managers=[]), []
        self.engine.subscribe(lambda _, event: self.readings.append(event["data"]), "event")

    def evaluate(self, uid, suggestions):
        counts = {data["motor_setpoint"]: data["detector"] for data in self.readings if "detector" in data}
        return [{"_id": point["_id"], "counts": counts[point["motor"]]} for point in suggestions]

    def problem(self, agent):
        return OptimizationProblem(
            optimizer=BlueskyOptimizer(agent, "counts"),
            actuators=[self.motor],
            sensors=[self.detector],
            evaluation_function=self.evaluate,
        )


def test_gp_finds_the_peak():
    beamline, agent = Beamline(), GP(SPACE)
    problem = beamline.problem(agent)
    beamline.engine(acquire_baseline(problem, {"motor": 0.0}))
    beamline.engine(optimize(problem, iterations=6, n_points=2))
    [(_, best, outcome)] = problem.optimizer.get_best_points()
    assert best["motor"] == pytest.approx(1.7, abs=0.05)
    assert (agent.report()["y"], agent.report()["known"]) == (outcome["counts"], 13)


def test_the_plan_stops_when_the_agent_has_no_more():
    beamline, agent = Beamline(), Sequential(SPACE, grid={"motor": [-1, 0, 1]})
    beamline.engine(optimize(beamline.problem(agent), iterations=None, n_points=2))
    assert (agent.report()["known"], agent.report()["x"]) == (3, {"motor": 1})


def test_a_measurement_that_raises_is_told_as_a_failure():
    beamline, agent = Beamline(), GP(SPACE)
    beamline.evaluate = lambda uid, suggestions: 1 / 0
    with pytest.raises(ZeroDivisionError):
        beamline.engine(optimize(beamline.problem(agent)))
    assert agent.report()["failures"] == 1


@pytest.mark.parametrize("wrap", [lambda agent: agent, lambda agent: Recorder(agent, agent._space)])
def test_the_best_point_is_by_the_agent_s_goal(wrap):
    agent = wrap(Sequential(SPACE, grid={"motor": [-1, 0, 1]}, goal="minimize"))
    optimizer = BlueskyOptimizer(agent, "loss")
    optimizer.ingest([{"_id": x["_id"], "loss": x["motor"]} for x in optimizer.suggest(3)])
    assert optimizer.get_best_points()[0][1] == {"motor": -1}
    with pytest.raises(UserError, match="was built to minimize"):
        BlueskyOptimizer(agent, "loss", goal="maximize")


def test_the_goal_of_an_agent_that_names_none_is_not_guessed():
    with pytest.raises(UserError, match="pass goal="):
        BlueskyOptimizer(object(), "loss").get_best_points()
