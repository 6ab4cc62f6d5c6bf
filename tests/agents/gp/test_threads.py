from concurrent.futures import ThreadPoolExecutor

import scipy.linalg  # noqa: F401 (so that its BLAS is counted too)
from threadpoolctl import threadpool_info, threadpool_limits

from branchwork.agents.gp.threads import one_blas_thread


def threads():
    return [each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"]


def test_the_setting_returns_when_two_threads_overlap_and_the_first_ends_first():
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(1) as other:
        before, first, second = threads(), one_blas_thread(), one_blas_thread()
        first.__enter__()
        within = threads()
        other.submit(second.__enter__).result()
        first.__exit__(None, None, None)
        other.submit(second.__exit__, None, None, None).result()
        assert (within, threads()) == ([1] * len(before), before)
