"""The example's tool and its two reward functions."""

import re
from typing import Literal


def calculate(a: int, operator: Literal["+", "-", "*"], b: int) -> int:
    """Work out a sum, a difference or a product."""
    return {"+": a + b, "-": a - b, "*": a * b}[operator]


def correct(completions, answer, **_):
    """1 if the last number in the model's last message is the answer."""
    rewards = []
    for messages, right in zip(completions, answer, strict=True):
        last = messages[-1]
        numbers = re.findall(r"-?\d+", last["content"].replace(",", ""))
        rewards.append(float(last["role"] == "assistant" and numbers[-1:] == [str(right)]))
    return rewards


def called(completions, answer, **_):
    """1 if the calculator gave the answer, whatever the model then made of it."""
    return [
        float(any(message["role"] == "tool" and message["content"] == str(right) for message in messages))
        for messages, right in zip(completions, answer, strict=True)
    ]
