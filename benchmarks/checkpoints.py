"""How much a store holds after 50 experiments with a frozen 200 MB file and a changing 1 MB one."""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from branchwork import api

STEP = """
import json, os, shutil, sys
request = json.load(open(sys.argv[2]))
if sys.argv[1] == "train":
    source = request["parents"][0] if request["parents"] else "."
    shutil.copyfile(source + "/frozen.bin", request["checkpoint"] + "/frozen.bin")
    open(request["checkpoint"] + "/head.bin", "wb").write(os.urandom(10**6))
else:
    json.dump({"score": request["params"]["x"]}, open(request["result"], "w"))
"""
CAMPAIGN = {
    "name": "frozen",
    "workload": {"kind": "command", "run": [sys.executable, "-S", "step.py"]},
    "space": {"x": {"low": 0, "high": 1}},
    "agent": "random",
    "search": {"parallel": 1, "inherit": True},
    "budget": {"experiments": 50},
}


def megabytes(folder: Path) -> float:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file()) / 1e6


def main() -> None:
    with TemporaryDirectory() as scratch:
        folder, store = Path(scratch), Path(scratch, "store")
        (folder / "frozen.bin").write_bytes(bytes(range(200)) * 10**6)
        (folder / "step.py").write_text(STEP)
        (folder / "campaign.yaml").write_text(json.dumps(CAMPAIGN))
        api.run(folder / "campaign.yaml", store=store)
        print(f"the checkpoints add up to {50 * 201} MB, and the store holds {megabytes(store):.1f} MB")
        pruned = api.prune("frozen", store=store)
        print(f"after pruning {len(pruned.experiments)} of them, it holds {megabytes(store):.1f} MB")


if __name__ == "__main__":
    main()
