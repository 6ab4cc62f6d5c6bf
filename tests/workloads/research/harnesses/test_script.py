"""Plain training scripts with a `metric`, in the real sandbox."""

import json
import shutil

import pytest

from branchwork import api
from branchwork.errors import StopRun, UserError
from branchwork.runtime.environment import variables
from branchwork.workloads.research.running.limits import Crash
from support.model_server import MODEL, ModelServer
from support.research import PYTHON
from support.research_stage import Stages

pytestmark = pytest.mark.skipif(not shutil.which("bwrap"), reason="bubblewrap is not installed")


def curve(*values, saves=""):
    return (
        f"for epoch, value in enumerate({values}):\n    print(f'epoch {{epoch}} val_acc: {{value}}')\n{saves}"
    )


@pytest.fixture
def stages(tmp_path, folder_store):
    def make(script, files=(), arguments=(), **keys):
        keys = {"edit": "train.py", "run": [*PYTHON, "train.py", *arguments], "metric": "val_acc", **keys}
        return Stages(tmp_path, folder_store, {"train.py": script, **dict(files)}, **keys)

    return make


def test_it_reads_its_data_and_seed_and_what_it_writes_is_kept(stages):
    script = """import sys
print('val_acc:', open('data/value.txt').read(), 'latency:', sys.argv[1])
open('model.txt', 'w').write('weights')
"""
    campaign = stages(script, {"data/value.txt": "0.75"}, ["{seed}"])
    trained = campaign.first()
    assert (trained.scores, trained.metrics["latency"]) == ((0.75,), 7)
    assert trained.output == "val_acc: 0.75 latency: 7"
    assert [file.name for file in campaign.model.iterdir()] == ["model.txt"]
    assert not (campaign.folder / "model.txt").exists()


@pytest.mark.parametrize(
    ("first", "keys", "score"),
    [
        (curve(0.1, 0.2), {}, 0.5),
        (curve(0.1, 0.2, saves="open('best.pt', 'w')"), {}, 0.9),
        (curve(0.1, 0.8, 0.2, saves="open('best.pt', 'w')"), {}, 0.9),
        (curve(0.1, 0.8, 0.2), {"score": "mean:2"}, 0.7),
    ],
)
def test_the_unedited_script_settles_which_value_counts_for_all(stages, first, keys, score):
    campaign = stages(first, **keys)
    campaign.first()
    for saves in ("", "open('best.pt', 'w')"):
        assert campaign.later(curve(0.1, 0.9, 0.5, saves=saves)).scores == pytest.approx([score])


@pytest.mark.parametrize(
    ("script", "keys", "message"),
    [
        ("print('loss: 0.3')", {}, r"(?s)val_acc.*loss"),
        (curve(0.1, 0.8, 0.2), {}, r"workload\.score"),
        ("import not_installed", {}, "No module named"),
        ("print('val_acc: 0.3')", {"metric": None}, r"plain script, name .* workload\.metric"),
        ("import argparse; argparse.ArgumentParser().parse_args()", {"metric": None}, r"workload\.metric"),
    ],
)
def test_an_unedited_script_without_a_clear_score_stops_the_run(stages, script, keys, message):
    with pytest.raises(StopRun, match=message):
        stages(script, **keys).first()


@pytest.mark.parametrize("script", ["print('loss: 0.3')", "print('val_acc: nan')", "print('val_acc: 1e200')"])
def test_an_edit_that_loses_the_score_is_a_crash_with_its_output(stages, script):
    with pytest.raises(Crash) as crash:
        stages("").later(script)
    assert crash.value.output == script[7:-2]


def test_a_metric_file_is_read_but_never_through_a_link_out_of_the_sandbox(stages, tmp_path):
    (outside := tmp_path / "outside.json").write_text('{"acc": 0.99}')
    campaign = stages("open('m.json', 'w').write('{\"acc\": 0.5}')", metric="json:m.json:acc")
    assert campaign.first().scores == (0.5,)
    with pytest.raises(Crash) as crash:
        campaign.later(f"import os; os.symlink('{outside}', 'm.json')")
    assert "0.99" not in str(crash.value)


def test_the_test_sees_what_training_wrote_and_the_private_files(stages):
    script = (
        "import os; open('model.txt', 'w').write('0.25'); print('val_acc:', int(os.path.exists('test.txt')))"
    )
    test = "print('test_acc:', float(open('model.txt').read()) + float(open('test.txt').read()))"
    campaign = stages(
        script, {"test.py": test, "test.txt": "0.5"}, test=[*PYTHON, "test.py"], private="test.txt"
    )
    assert (campaign.first().scores, campaign.test().scores) == ((0,), (0.75,))
    assert campaign.plan().has_test_data


def test_a_file_that_training_wrote_is_not_taken_for_the_tests(stages):
    script = "open('m.json', 'w').write('{\"acc\": 0.5}')"
    campaign = stages(script, metric="json:m.json:acc", test=["true"], test_metric="json:m.json:acc")
    campaign.first()
    with pytest.raises(Crash):
        campaign.test()


def test_it_asks_for_a_gpu_and_never_claims_a_held_out_score(stages):
    plan = stages("").plan()
    assert (plan.needs["train"].gpus, plan.scores_itself, plan.check_nodes) == (True, True, None)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"judge": ["true"]}, "workload.judge: does not apply with `metric`"),
        ({"metric": None, "test": ["true"]}, "workload.test: does not apply without `metric`"),
        ({"test_metric": "acc"}, "needs `test`"),
        ({"score": "first"}, "should be last, best or mean:N"),
        ({"arguments": ["{parent}"]}, "trains from scratch"),
        ({"arguments": ["{val}"]}, "needs `data`"),
        ({"run": "train.py"}, "follow its interpreter"),
    ],
)
def test_keys_that_do_not_fit_are_refused(stages, keys, message):
    with pytest.raises(UserError, match=message):
        stages("", **keys).plan()


@pytest.mark.slow
def test_a_campaign_stops_unpaid_is_corrected_and_sees_test_items_only_in_the_test(stages, tmp_path):
    script = """import glob, json, sys
items = [json.loads(line) for file in sys.argv[1:3] for line in open(file)]
named = sorted(item['file'] for item in items)
assert sorted(glob.glob('*.txt')) == named == sorted(glob.glob('*.txt', root_dir=sys.argv[3]))
assert not glob.glob('*.jsonl')
print('val_acc:', %s)
"""
    files = {f"{n}.txt": str(n) for n in range(9)}
    files |= {"items.jsonl": "".join(json.dumps({"file": name}) + "\n" for name in files)}
    files["test.py"] = "import json, sys\nprint('test_acc:', sum(bool(open(json.loads(line)['file']).read()) "
    files["test.py"] += "for line in open(sys.argv[1])))"
    user = stages(
        script % 0.5, files, ["{train}", "{val}", "{data_dir}"], test=[*PYTHON, "test.py", "{test}"]
    )
    workload = user.options.model_dump(mode="json", exclude_unset=True) | {"llm": {"model": MODEL}}

    def run(metric):
        fields = {"name": "c", "data": {"path": "items.jsonl", "ratio": "1:1:1"}, "confirm": 0}
        fields |= {
            "workload": workload | {"kind": "research", "metric": metric},
            "budget": {"experiments": 2},
        }
        (file := user.folder / "campaign.yaml").write_text(json.dumps(fields))
        return api.run(file, store=tmp_path / "campaigns")

    with (
        ModelServer(lambda _: f"Higher.\n```python\n{script % 0.75}```") as server,
        variables(server.variables),
    ):
        with pytest.raises(StopRun, match="val_f1"):
            run("val_f1")
        assert not server.calls
        status = run("val_acc")
    assert (status.best_score, status.test_score) == (0.75, 3)
