"""Fits the model, or writes its predictions: solve.py train|evaluate REQUEST.json."""

import json
import pickle
import sys
from pathlib import Path

import numpy as np
from model import build

COLUMNS = ["age", "sex", "bmi", "bp", "s1", "s2", "s3", "s4", "s5", "s6"]

step, request = sys.argv[1], json.loads(Path(sys.argv[2]).read_text())
patients = [json.loads(line) for line in Path(request["items"]).read_text().splitlines()]
features = np.array([[float(patient[column]) for column in COLUMNS] for patient in patients])
saved = Path(request["checkpoint"], "model.pickle")
if step == "train":
    labels = np.array([float(patient["progression"]) for patient in patients])
    saved.write_bytes(pickle.dumps(build(request["seed"] % 2**32).fit(features, labels)))
else:
    predictions = pickle.loads(saved.read_bytes()).predict(features)
    Path(request["outputs"], "predictions.json").write_text(json.dumps(np.ravel(predictions).tolist()))
