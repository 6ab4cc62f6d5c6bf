"""SmolLM2-135M trained on reward functions that were written for TRL, and its reward on held-out questions.

    python benchmarks/grpo/trl_reward.py

One function is TRL's own penalty for long completions, and the other checks the answer. At equal
weights the model learns to write no answer at all, so the penalty has the smaller one.
"""

import argparse
import re
import time
from pathlib import Path
from random import Random
from statistics import fmean
from tempfile import TemporaryDirectory

import torch
from trl.rewards import get_soft_overlong_punishment

from branchwork.grpo import Recipe, evaluate, train
from branchwork.grpo.evaluation import baselines
from branchwork.statistics import paired_interval

brevity = get_soft_overlong_punishment(max_completion_len=20, soft_punish_cache=16)


def correct(completions, answer, **kwargs):
    found = [re.findall(r"\d+", completion[0]["content"])[-1:] for completion in completions]
    return [float(last == [str(right)]) for last, right in zip(found, answer, strict=True)]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--held-out", type=int, default=60)
    arguments = parser.parse_args()
    torch.set_num_threads(1)

    pairs = [(a, b) for a in range(2, 20) for b in range(2, a + 1)]  # 3 + 5 and 5 + 3 are one question
    Random(1).shuffle(pairs)
    items = [{"a": a, "b": b, "answer": a + b} for a, b in pairs]
    held_out, training = items[: arguments.held_out], items[arguments.held_out :]
    recipe = Recipe(
        model="HuggingFaceTB/SmolLM2-135M-Instruct",
        lora_rank=8,
        prompt=[{"role": "user", "content": "What is {a} + {b}?"}],
        reward={"__main__:correct": 1, "__main__:brevity": 0.2},
        max_turn_tokens=20,
        steps=arguments.steps,
        lr=4e-4,
        groups=3,
        refills=0,
    )
    with TemporaryDirectory() as folder:
        began = time.process_time()
        train(recipe, training, Path(folder))
        print(f"{recipe.steps} steps in {time.process_time() - began:.0f} CPU seconds")
        after = evaluate(Path(folder), held_out)
        before = baselines(Path(folder), held_out, root_seed=0, gpus=0)["untrained"]
    for parts in (["correct"], ["brevity"], ["correct", "brevity"]):
        old, new = ([sum(one.rewards[part] for part in parts) for one in side] for side in (before, after))
        low, high = paired_interval(new, old)
        print(
            f"{' + '.join(parts)}: {fmean(old):.3f} to {fmean(new):.3f}; gain {low:+.3f} to {high:+.3f} (95%)"
        )


if __name__ == "__main__":
    main()
