import numpy as np
import pytest
from scipy.optimize import rosen, rosen_der

from branchwork.agents.gp.lbfgs import minimize


@pytest.mark.parametrize("start", [[-1.2, 1], [0, 0, 0, 0, 0], [30, -20], [1, 1]])
def test_it_follows_rosenbrocks_valley_to_the_minimum(start):
    found = minimize(lambda x: (rosen(x), rosen_der(x)), np.array(start, float), steps=200, tolerance=1e-14)
    assert found == pytest.approx(1, abs=1e-5)


def test_it_stays_at_the_start_if_no_step_goes_down():
    assert minimize(lambda x: (x @ x, -x), np.ones(2), steps=5, tolerance=0).tolist() == [1, 1]
