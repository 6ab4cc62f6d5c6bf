"""Trains alone and then with three workers. Run a copy that the cluster's nodes cannot see.

python spread_training.py IP MARKER: in its second step, the worker on node IP makes that file and stalls.
"""

import os
import sys
import time
from pathlib import Path

from branchwork.grpo import Recipe, train

episodes = 0


class Words:
    def __init__(self, ip, marker):
        global episodes
        episodes += 1
        if episodes > 8 and "ray" in sys.modules and sys.modules["ray"].util.get_node_ip_address() == ip:
            Path(marker).touch()
            time.sleep(600)

    def reset(self, item):
        self._text = ""
        return item

    def step(self, text):
        self._text += text
        return "More."

    def reward(self):
        return len(self._text) / 100


if __name__ == "__main__":
    os.chdir(Path(__file__).parent)
    recipe = Recipe(
        model="micro",
        environment="spread_training:Words",
        environment_options=dict(zip(("ip", "marker"), sys.argv[1:], strict=True)),
        call_timeout=600,
        max_turns=2,
        max_turn_tokens=4,
        steps=4,
        groups=3,
        refills=0,
        lr=1e-3,
    )
    for workers in (1, 3):
        folder = Path(f"workers-{workers}")
        train(recipe.replace(workers=workers), list("abcde"), folder, artifacts=folder, cpus=3)
