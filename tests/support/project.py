"""A user's folder, with a campaign file around the witness workload."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

BRANCHWORK = [sys.executable, "-m", "branchwork"]
CAMPAIGN = {
    "name": "trial",
    "data": {"path": "items.jsonl", "ratio": "2:1:2"},
    "workload": {"kind": "command", "run": ["branchwork-python", "witness.py"]},
    "space": {"x": {"low": 0, "high": 1}},
    "agent": "random",
    "search": {"traces": 2, "parallel": 2, "merge": 0.34},
    "budget": {"experiments": 6},
    "resources": {"train": {"cpus": 0.5}, "evaluate": {"cpus": 0.5}},
}


class Project:
    def __init__(self, folder, **fields):
        self.folder, self.file = folder, folder / "campaign.yaml"
        shutil.copy(Path(__file__).with_name("witness.py"), folder)
        (folder / "items.jsonl").write_text("".join(json.dumps({"id": id}) + "\n" for id in range(20)))
        self.file.write_text(json.dumps(CAMPAIGN | fields, indent=1))

    def calls(self, step=None):
        file = self.folder / "calls.jsonl"
        calls = [json.loads(line) for line in file.read_text().splitlines()] if file.exists() else []
        return [call for call in calls if step in (None, call["step"])]

    def command(self, *arguments, **options):
        return subprocess.run(
            [*BRANCHWORK, *arguments], cwd=self.folder, capture_output=True, text=True, **options
        )


def decisions(store, name):
    """Every entry of the ledger, without the times."""
    entries = sorted(Path(store, "campaigns", name, "ledger").iterdir())
    return [json.loads(entry.read_bytes())["event"] | {"seconds": None} for entry in entries]
