"""A small network that several policies use."""

from itertools import pairwise

from torch import nn


def perceptron(*widths: int, zero_output: bool = False) -> nn.Sequential:
    """Linear layers of those widths, with a ReLU between each two.

    With `zero_output` the last layer starts at 0, so that an untrained policy prefers no action.
    """
    layers = [part for pair in pairwise(widths) for part in (nn.Linear(*pair), nn.ReLU(inplace=True))]
    for parameter in layers[-2].parameters() if zero_output else ():
        nn.init.zeros_(parameter)
    return nn.Sequential(*layers[:-1])
