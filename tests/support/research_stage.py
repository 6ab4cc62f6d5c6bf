"""One stage of a research campaign, run in the real sandbox without the campaign around it."""

import shutil

from branchwork.config.campaign import Campaign
from branchwork.ledger.view import CampaignView
from branchwork.workloads import EvaluateRequest, TrainRequest
from branchwork.workloads.plan import Surroundings
from branchwork.workloads.research.harnesses.choice import harness_of
from branchwork.workloads.research.project import Project
from branchwork.workloads.research.workload import Research
from support.simulation import Simulation


class Stages:
    """`keys` are the workload's. e0001 is the first experiment, and e0002 a later one."""

    def __init__(self, root, store, files, goal="maximize", **keys):
        self.folder, self.model, self._root, self._store = root / "project", root / "model", root, store
        for name, text in {"task.md": "Improve it.", **files}.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(text)
        self._keys, self._goal = {"task": "task.md", **keys}, goal
        self.options = Research(**self._keys)
        self._is_open = False

    @property
    def harness(self):
        return harness_of(self.options, Project(self.options, self.folder, ()))

    def plan(self, **fields):
        """After its checks."""
        fields |= {"workload": {"kind": "research", **self._keys}, "goal": self._goal}
        plan = self.options.make_plan(Campaign(name="c", budget={"experiments": 2}, **fields), self.folder)
        plan.check(Surroundings({}, (), frozenset({"train"}), frozenset({"train"})))
        return plan

    def request(self, experiment, kind=TrainRequest, **fields):
        if not self._is_open:
            with Simulation(self._store, goal=self._goal) as campaign:
                campaign.propose()
                campaign.propose()
            self._is_open = True
        shutil.rmtree(stage := self._root / "stage", ignore_errors=True)
        (stage / "artifacts").mkdir(parents=True)
        view = CampaignView(url=self._store.url, name="trial", experiment=experiment, stage="train")
        fields |= {"resume": stage / "resume"} if kind is TrainRequest else {"split": "test"}
        paths = {name: stage / name for name in ("checkpoint", "artifacts", "progress")}
        return kind(experiment=experiment, params={}, seed=7, campaign=view, **paths, **fields)

    def first(self, **fields):
        return self.harness.train(self.harness.original, self.request("e0001", **fields), self.model)

    def later(self, text):
        """With `text` in the only editable file."""
        return self.harness.train(
            dict.fromkeys(self.harness.original, text), self.request("e0002"), self.model
        )

    def test(self, **fields):
        request = self.request("e0001", EvaluateRequest, **fields)
        return self.harness.evaluate(self.harness.original, request, self.model)
