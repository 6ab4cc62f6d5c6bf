"""The squared error of each prediction: judge.py REQUEST.json."""

import json
import sys
from pathlib import Path

request = json.loads(Path(sys.argv[1]).read_text())
patients = [json.loads(line) for line in Path(request["items"]).read_text().splitlines()]
predictions = json.loads(Path(request["outputs"], "predictions.json").read_text())
pairs = zip(patients, predictions, strict=True)
errors = [(float(predicted) - float(patient["progression"])) ** 2 for patient, predicted in pairs]
Path(request["result"]).write_text(json.dumps({"scores": errors}))
