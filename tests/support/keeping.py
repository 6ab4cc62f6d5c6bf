"""A real campaign whose checkpoints hold a frozen file and a changing one, and whose steps are cheap."""

import json
import sys

from branchwork.api import session
from branchwork.report.wording import narrate
from branchwork.store import open_store

STEP = """
import json, os, sys, time
step, request = sys.argv[1], json.load(open(sys.argv[2]))
head = request["checkpoint"] + "/head"
for line in open(request["items"]) if "items" in request else ():
    item = json.loads(line)
    assert open(os.path.join(request["data_dir"], item["image"])).read() == item["label"]
if step == "train":
    if os.path.exists("fill-" + request["experiment"]):  # another program takes all of that disk
        os.system("cat /dev/zero > " + open("fill-" + request["experiment"]).read() + " 2> /dev/null")
        os.remove("fill-" + request["experiment"])
    with open(request["checkpoint"] + "/frozen", "wb") as file:
        file.write(b"f" * FROZEN)
    with open(head, "w") as file:
        file.write(str(request["params"]["x"]).ljust(CHANGING))
    print(request["experiment"], file=open("trained", "a"))
else:
    json.dump({"score": float(open(head).read())}, open(request["result"], "w"))
"""


class Trial:
    def __init__(self, folder, store, *, frozen=50_000, changing=1000, experiments=4, **fields):
        self.folder, self.store, self.said = folder, str(store), []
        (folder / "step.py").write_text(f"FROZEN, CHANGING = {frozen}, {changing}{STEP}")
        campaign = {
            "name": "trial",
            "workload": {"kind": "command", "run": [sys.executable, "-S", "step.py"]},
            "space": {"x": {"low": 0, "high": 1}},
            "agent": "random",
            "search": {"traces": 2, "parallel": 1, "scheduler": "round-robin", "inherit": True},
            "budget": {"experiments": experiments},
        }
        (folder / "campaign.yaml").write_text(json.dumps(campaign | fields))

    def setup(self, experiments=None):
        return session.prepare_file(self.folder / "campaign.yaml", self.store, experiments, None)

    def run(self, experiments=None):
        session.drive(self.setup(experiments), lambda *entry: self.said.append(narrate(*entry) or ""))
        open_store(self.store).delete("campaigns/trial/report.html")  # so that sizes are those of the record
        return self.history

    @property
    def history(self):
        return session.read_campaign("trial", self.store)[1]

    @property
    def trained(self):
        """Each training that ran to its end."""
        return (self.folder / "trained").read_text().split()
