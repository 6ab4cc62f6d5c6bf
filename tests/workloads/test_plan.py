"""What the core learns of a workload."""

import inspect

import pytest

from branchwork import api
from branchwork.built_in import WORKLOADS
from branchwork.config.campaign import Campaign
from branchwork.errors import UserError
from branchwork.report.sections import section_of
from branchwork.workloads import Plan
from branchwork.workloads.plan import plan_of


class Planned:
    def __init__(self, note=""): ...

    def make_plan(self, campaign, folder):
        return Plan(stages=("train",), inherits=False, changeable=("note",), check=self.check)

    def check(self, surroundings):
        if surroundings.counts:
            raise UserError("it takes no data")

    def train(self, request):
        return request.params["x"]


class WithAttributes:
    stages, own_test = ("propose", "train"), True
    models = ["its own models"]

    def propose(self, request): ...

    def train(self, request): ...

    def plan(self):
        raise AssertionError("this is the class's own")


def keys(name, **options):
    workload = {"kind": f"{__name__}:{name}", **options}
    return {
        "name": "c",
        "workload": workload,
        "space": {"x": {"low": 0, "high": 1}},
        "budget": {"experiments": 1},
    }


def test_the_optional_attributes_fill_the_plan(tmp_path):
    plan = plan_of(WithAttributes(), Campaign.model_validate(keys("WithAttributes")), tmp_path)
    assert plan == Plan(stages=("propose", "train"), inherits=True, has_test_data=True, code=(__file__,))


def test_a_class_makes_its_own_plan(tmp_path, monkeypatch):
    (tmp_path / "planned.py").write_text(
        f"from branchwork.workloads import Plan\n{inspect.getsource(Planned)}"
    )
    monkeypatch.chdir(tmp_path)
    campaign = keys("Planned") | {"workload": {"kind": "planned:Planned"}}
    first = api.run(campaign)
    extended = api.run(campaign | {"workload": {"kind": "planned:Planned", "note": "changed"}}, experiments=2)
    assert (first.best_score, extended.recorded, extended.failed) == (first.params["x"], 2, 0)


def test_its_check_sees_the_data(tmp_path):
    (tmp_path / "items.json").write_text(str(list(range(20))))
    with pytest.raises(UserError, match="it takes no data"):
        api.run(keys("Planned") | {"data": {"path": str(tmp_path / "items.json")}}, store=tmp_path / "store")


def test_stages_in_another_order_are_refused():
    with pytest.raises(UserError, match="stages must be one of"):
        Plan(stages=("evaluate", "train"))


@pytest.mark.parametrize("kind", [kind for kind, row in WORKLOADS.items() if row.report])
def test_a_report_section_lies_beside_its_workload(kind):
    section = section_of(Campaign.model_validate(keys("") | {"workload": kind}))
    assert (section.template.parent.name, section.template.is_file()) == (kind, True)
