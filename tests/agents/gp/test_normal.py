import numpy as np
import pytest
from scipy.special import log_ndtr

from branchwork.agents.gp.normal import log_cdf


def test_the_log_of_the_cdf_is_scipys_far_into_both_tails():
    z = np.array([[-1e9, -1e3, -39, -30.001, -30, -29.999], [-8, -1, 0, 2, 9, 1e9]])
    assert log_cdf(z) == pytest.approx(log_ndtr(z), rel=1e-13, abs=1e-15)
