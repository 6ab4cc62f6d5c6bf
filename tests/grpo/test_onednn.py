import pytest
import torch
from torch import nn

from branchwork.grpo.onednn import replaceable_layers, through_onednn


@torch.no_grad()
@pytest.mark.parametrize("rows", [1, 700])
def test_results_agree_and_the_layers_are_put_back(rows):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(96, 80), nn.Linear(80, 64, bias=False))
    inputs = torch.randn(rows, 3, 96).transpose(0, 1)
    wanted, layers = model(inputs), replaceable_layers(model)
    if not layers:
        pytest.skip("this build of PyTorch lacks MKL or oneDNN")
    with through_onednn(layers):
        torch.testing.assert_close(model(inputs), wanted)
    assert replaceable_layers(model) == list(model)


def test_other_precisions_are_left_alone():
    assert replaceable_layers(nn.Linear(4, 4, dtype=torch.bfloat16)) == []
