"""Campaigns around the traveller workload, and reading what it left in the store."""

import json
import shutil
from pathlib import Path

from branchwork.ledger.log import Ledger
from branchwork.store.layout import CampaignKeys

TOKEN = "a-token-that-must-stay-secret"


def write_campaign(folder, name, *orders, image=None, experiments=1, **fields):
    """Returns the campaign file. Its steps need TRAVEL_TOKEN, and run one at a time."""
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copy(Path(__file__).with_name("traveller.py"), folder)
    (folder / "items.jsonl").write_text("".join(json.dumps({"id": id}) + "\n" for id in range(10)))
    run = ["python3" if image else "branchwork-python", "traveller.py", *orders]
    campaign = {
        "name": name,
        "data": {"path": "items.jsonl"},
        "workload": {"kind": "command", "run": run, "image": image, "env": ["TRAVEL_TOKEN"]},
        "space": {"x": {"low": 0, "high": 1}},
        "agent": "random",
        "search": {"traces": 1, "parallel": 1, "merge": 0},
        "budget": {"experiments": experiments},
    }
    (file := folder / "campaign.yaml").write_text(json.dumps(campaign | fields))
    return file


def facts(store, name, experiment="e0001", stage="train"):
    """What the step's last attempt found."""
    lines = store.get(CampaignKeys(name).stage(experiment, stage).log).splitlines()
    return json.loads([line for line in lines if line.startswith(b"{")][-1])


def is_held(store, name, experiment="e0001"):
    """Whether its periodic checkpoint has reached the store."""
    return bool(store.get(f"{CampaignKeys(name).stage(experiment, 'train').resume}/progress"))


def history(store, name):
    return Ledger.of(store, name).history


def rows(store, name):
    return [experiment.row() for experiment in history(store, name).experiments.values()]
