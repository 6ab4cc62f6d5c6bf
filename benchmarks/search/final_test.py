"""How often the 95% interval of a gain over several training seeds holds the true gain.

A made-up score is the sum of effects of the item, of the code on that item, of the seed, and of the seed on
that item. Run: python benchmarks/search/final_test.py
"""

import numpy as np

from branchwork.statistics import paired_interval
from branchwork.statistics.seeds import difference_interval

SEEDS, TRIALS = 3, 2000
CASES = {
    "seeds matter most": {"items": 100, "by_seed": 1.0, "by_item": 0.3, "by_both": 0.3},
    "items matter most": {"items": 100, "by_seed": 0.01, "by_item": 1.0, "by_both": 0.1},
    "both alike": {"items": 100, "by_seed": 0.17, "by_item": 1.0, "by_both": 0.3},
    "each seed errs on other items": {"items": 100, "by_seed": 0.0, "by_item": 0.1, "by_both": 1.0},
    "scores of 0 or 1": {"items": 100, "by_seed": 0.3, "by_item": 0.5, "by_both": 0.5, "is_binary": True},
    "one score a run": {"items": 1, "by_seed": 1.0, "by_item": 0.0, "by_both": 0.0},
}


def draw(rng, items, by_seed, by_item, by_both, is_binary=False):
    """The scores of two versions that are equally good."""
    spreads = {(1, items): by_item, (SEEDS, 1): by_seed, (SEEDS, items): by_both}
    spreads = spreads if items > 1 else {(SEEDS, 1): by_seed}
    shared = rng.normal(size=items)
    pair = [shared + sum(rng.normal(0, spread, shape) for shape, spread in spreads.items()) for _ in range(2)]
    return [(each > 0).astype(float) if is_binary else each for each in pair]


def coverage(intervals):
    return f"{np.mean([low <= 0 <= high for low, high in intervals]):.1%}" if all(intervals) else "none"


if __name__ == "__main__":
    print("| case | over seeds and items | one seed, over items |\n| --- | --- | --- |")
    for name, case in CASES.items():
        rng = np.random.default_rng(0)
        pairs = [draw(rng, **case) for _ in range(TRIALS)]
        both = coverage([difference_interval(ours, theirs) for ours, theirs in pairs])
        one = coverage([paired_interval(ours[0], theirs[0]) for ours, theirs in pairs])
        print(f"| {name} | {both} | {one} |")
