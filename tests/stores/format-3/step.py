"""Adds `x` to its parents' totals. The third experiment fails."""

import json
import sys
from pathlib import Path

request = json.loads(Path(sys.argv[2]).read_text())
total = Path(request["checkpoint"], "total")
if request["experiment"] == "e0003":
    sys.exit("the third fails")
if sys.argv[1] == "train":
    inherited = sum(float(Path(parent, "total").read_text()) for parent in request["parents"])
    total.write_text(str(inherited + request["params"]["x"]))
    Path(request["progress"]).write_text('{"step": 1, "loss": 0.5}\n{"step": 2, "loss": 0.25}\n')
else:
    items = [int(item) for item in Path(request["items"]).read_text().split()]
    scores = [float(total.read_text()) * item for item in items]
    result = {"scores": scores, "baselines": {"items": items}, "metrics": {"size": 3}, "feedback": "fine"}
    Path(request["result"]).write_text(json.dumps(result))
