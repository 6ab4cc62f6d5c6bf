from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack

import pytest

from branchwork.errors import UserError
from branchwork.execution.gpus import choose_gpus, claiming_gpus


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


def test_a_claim_waits_until_a_device_has_room(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with ExitStack() as later, ThreadPoolExecutor(1) as thread:
        with claiming_gpus(1, "45") as whole, claiming_gpus(0.5, "45") as half:
            assert (whole, half, later.enter_context(claiming_gpus(0.5, "45"))) == (["4"], ["5"], ["5"])
            waiting = thread.submit(later.enter_context, claiming_gpus(1, "45"))
            assert wait([waiting], timeout=0.2).not_done
        assert waiting.result() == ["4"]
    with pytest.raises(UserError, match="asks for 3 GPUs, and its worker has 2"), claiming_gpus(3, "45"):
        pass
