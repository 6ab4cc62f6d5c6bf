"""Scores packings: judge.py REQUEST.json. A score is the lower bound on the bins, over the bins used.

A judge trusts nothing in `outputs`. On training items, the model is shown what it says as it exits.
"""

import json
import math
import sys
from pathlib import Path


def score(instance, bins):
    sizes, capacity = instance["sizes"], instance["capacity"]
    if not isinstance(bins, list) or not all(isinstance(each, list) for each in bins):
        sys.exit("pack must return a list of bins, each a list of sizes")
    packed = [size for each in bins for size in each]
    if any(type(size) is not int for size in packed) or sorted(packed) != sorted(sizes):
        sys.exit(f"the bins hold {len(packed)} items, which are not exactly the {len(sizes)} sizes given")
    if (fullest := max(map(sum, bins))) > capacity:
        sys.exit(f"a bin holds {fullest}, and the capacity is {capacity}")
    return math.ceil(sum(sizes) / capacity) / len(bins)


request = json.loads(Path(sys.argv[1]).read_text())
instances = [json.loads(line) for line in Path(request["items"]).read_text().splitlines()]
packings = json.loads(Path(request["outputs"], "packings.json").read_text())
scores = [score(instance, bins) for instance, bins in zip(instances, packings, strict=True)]
Path(request["result"]).write_text(json.dumps({"scores": scores}))
