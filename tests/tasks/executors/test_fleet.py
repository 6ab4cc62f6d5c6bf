import pytest

from branchwork.tasks.executors.docker.fleet import choose_gpus


@pytest.mark.parametrize(
    ("asked", "load", "devices"),
    [
        (1, {}, ["0"]),
        (2, {"1": 0.25}, ["0", "2"]),
        (2, {"0": 1, "1": 0.25}, None),
        (0.5, {"0": 1, "2": 0.5}, ["2"]),
        (0.5, {"0": 0.75, "1": 1, "2": 1}, None),
        (0.1, {"0": sum([0.1] * 9), "1": 1, "2": 1}, ["0"]),
    ],
)
def test_no_gpu_is_given_out_beyond_its_whole(asked, load, devices):
    assert choose_gpus(asked, 3, load) == devices
