"""Runs the heuristic: solve.py train|evaluate REQUEST.json. There is nothing to train."""

import json
import sys
from pathlib import Path

from solution import priority


def pack(sizes, capacity):
    """Fills one bin at a time. With equal priorities, this is first fit."""
    bins, left = [], list(sizes)
    while left:
        bins.append([])
        room = capacity
        while fitting := [size for size in left if size <= room]:
            priorities = [float(priority(size, room)) for size in fitting]
            size = fitting[priorities.index(max(priorities))]
            left.remove(size)
            bins[-1].append(size)
            room -= size
    return bins


step, request = sys.argv[1], json.loads(Path(sys.argv[2]).read_text())
if step == "evaluate":
    instances = [json.loads(line) for line in Path(request["items"]).read_text().splitlines()]
    packings = [pack(instance["sizes"], instance["capacity"]) for instance in instances]
    Path(request["outputs"], "packings.json").write_text(json.dumps(packings))
