"""Fits a line to the items. Put your own training and scoring in `train` and `evaluate`."""

import json
import random
import sys
from pathlib import Path
from statistics import fmean


def train(request: dict) -> None:
    params, points = request["params"], read_points(request)
    # No parent at a root, one further along a trace, and two at a merge.
    parents = [read_line(folder) for folder in request["parents"]] or [[0.0, 0.0]]
    slope, offset = (fmean(values) for values in zip(*parents, strict=True))
    rng = random.Random(request["seed"])
    for _ in range(params["epochs"]):
        for x, y in rng.sample(points, len(points)):
            error = slope * x + offset - y
            gradient = error if params["loss"] == "squared" else (error > 0) - (error < 0)
            slope -= params["lr"] * gradient * x
            offset -= params["lr"] * gradient
    print(f"y = {slope:.3f} x + {offset:.3f}")  # shown by `branchwork logs`
    Path(request["checkpoint"], "line.json").write_text(json.dumps([slope, offset]))


def evaluate(request: dict) -> None:
    slope, offset = read_line(request["checkpoint"])
    scores = [abs(slope * x + offset - y) for x, y in read_points(request)]  # one for each item
    Path(request["result"]).write_text(json.dumps({"scores": scores}))


def read_points(request: dict) -> list[tuple[float, float]]:
    items = map(json.loads, Path(request["items"]).read_bytes().splitlines())
    return [(float(item["x"]), float(item["y"])) for item in items]  # a CSV's cells arrive as text


def read_line(checkpoint: str) -> list[float]:
    return json.loads(Path(checkpoint, "line.json").read_text())


if __name__ == "__main__":
    step, request_file = sys.argv[1:]
    {"train": train, "evaluate": evaluate}[step](json.loads(Path(request_file).read_text()))
