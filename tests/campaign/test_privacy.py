"""Whole campaigns that are given secrets, all of which are made up."""

import json
import os
import shutil
import subprocess
import sys
import zlib
from pathlib import Path

import pytest

from branchwork import api
from branchwork.api.session import read_campaign
from branchwork.errors import CampaignFailed, UserError
from branchwork.execution.protocol import Capabilities
from branchwork.execution.remote import forwarded_variables, stored_result, worker_command
from branchwork.store import open_store
from branchwork.ui.contents import Contents

ARGUMENT, ROTATED, VARIABLE = "made-up-argument", "made-up-successor", "made-up-variable"
SCRIPT = """
[ "$2" = "$EXPECTED" ] || { echo the wrong key; exit 1; }
echo "$@" $SERVICE_TOKEN | tee arguments.txt
[ $3 = --x=1 ] || exit 1
echo acc=1
"""
COMMAND = """
cd "$(dirname "$4")"
if [ $3 = train ]; then echo "$2" | tee checkpoint/key.txt > artifacts/key.txt; exit; fi
[ "$(cat checkpoint/key.txt)" = made-up-"argument" ] || exit 1
echo '{"score": 1, "feedback": "used '$2'", "metrics": {"'$2'": 1}}' > result.json
"""


class Elsewhere:
    """Starts each stage with only the variables that are forwarded."""

    capabilities = Capabilities()

    def __init__(self, settings):
        pass

    def open(self, context):
        self._context = context
        return self

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass

    def capacity(self, resources):
        return 1

    def cancel(self):
        pass

    def run(self, request):
        given = forwarded_variables(request.workload.env, self._context.variables)
        subprocess.run(worker_command(request), env={"PATH": os.environ["PATH"], **given}, check=True)
        return stored_result(self._context.store, request, "ended")


ELSEWHERE = f"{__name__}:Elsewhere"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.delenv("BRANCHWORK_STORE", raising=False)


def campaign(workload, experiments=1, **keys):
    return {"name": "trial", "workload": workload, "budget": {"experiments": experiments}, **keys}


def files_with(text, *folders):
    files = (file for folder in folders for file in Path(folder).rglob("*") if file.is_file())
    return {file.parent.name + "/" + file.name[:7] for file in files if text.encode() in file.read_bytes()}


def test_a_script_gets_its_key_which_is_stored_nowhere_and_may_be_replaced(monkeypatch, tmp_path):
    def run(key, experiments):
        monkeypatch.setenv("EXPECTED", key)
        script = {"kind": "script", "run": ["sh", "t.sh", "--api-key", key], "metric": "acc"}
        space = {"space": {"x": {"choices": [1, 2]}}, "start": [{"x": 1}, {"x": 2}]}
        return api.run(campaign(script, experiments, **space), progress=said.append)

    said = []
    Path("t.sh").write_text(SCRIPT)
    monkeypatch.setenv("SERVICE_TOKEN", VARIABLE)
    run(ARGUMENT, 1)
    assert run(ROTATED, 2).recorded == 2
    api.report("trial", out=tmp_path / "out/report.html")
    export = api.export("trial", tmp_path / "out/export")

    assert "--api-key $BRANCHWORK_API_KEY --x=2 $SERVICE_TOKEN" in (export / "ledger.csv").read_text()
    assert (export / "checkpoint/arguments.txt").read_text().startswith("--api-key $BRANCHWORK_API_KEY")
    assert "made-up" not in "".join(said)
    assert not files_with("made-up", tmp_path / "out")
    assert {name.partition("/")[0] for name in files_with("made-up", ".branchwork")} == {"files"}


def test_a_stage_elsewhere_gets_the_key_and_its_checkpoint_as_it_was(tmp_path):
    Path("t.sh").write_text(COMMAND)
    keys = campaign({"kind": "command", "run": ["sh", "t.sh", "--token", ARGUMENT]})
    Path("campaign.yaml").write_text(json.dumps(keys))

    assert api.run("campaign.yaml", executor=ELSEWHERE).best_score == 1

    assert {name.partition("/")[0] for name in files_with(ARGUMENT, ".branchwork")} == {"files"}
    api.delete("trial")
    assert open_store(".branchwork").keys("") == []


def test_a_stage_that_fails_for_a_file_that_was_not_sent_says_so():
    Path("kaggle.json").write_text("{}")
    with pytest.raises(CampaignFailed, match=r"lacks kaggle\.json, since it holds credentials"):
        api.run(campaign({"kind": "command", "run": ["sh", "-c", "cat kaggle.json"]}), executor=ELSEWHERE)


def test_a_local_script_reads_its_files_and_the_store_gets_no_copy(tmp_path):
    (tmp_path / "outside.txt").write_text("made-up-outside")
    Path("linked.txt").symlink_to(tmp_path / "outside.txt")
    Path("kaggle.json").write_text("made-up-inside")
    os.utime("kaggle.json", (7, 7))
    Path("t.sh").write_text("cat linked.txt kaggle.json > /dev/null && echo acc=$(date -r kaggle.json +%s)")

    assert api.run(campaign({"kind": "script", "run": ["sh", "t.sh"], "metric": "acc"})).best_score == 7
    assert not files_with("made-up", ".branchwork")


def test_a_reference_whose_variable_is_not_set_is_refused():
    with pytest.raises(UserError, match="set ABSENT to the value"):
        api.run(campaign({"kind": "command", "run": ["true", "--token=<secret:ABSENT>"]}))


def test_a_ledger_that_holds_a_key_in_the_clear_resumes_and_is_shown_without_it(tmp_path, monkeypatch):
    shutil.copytree(Path(__file__).parents[1] / "stores/format-2", ".", dirs_exist_ok=True)
    first = Path("store/campaigns/kept/ledger/00000001.json")
    failed = None
    for entry in first.parent.iterdir():
        fields = json.loads(entry.read_bytes())
        del fields["crc32"]
        if "campaign" in fields["event"]:
            fields["event"]["campaign"]["workload"]["run"][:0] = ["env", f"API_KEY={ARGUMENT}"]
        if fields["event"]["kind"] == "recorded" and not failed:
            fields["event"]["error"] = failed = f"refused {ARGUMENT}"
        body = json.dumps(fields).encode()[:-1]
        entry.write_bytes(body + b',"crc32":"%08x"}\n' % zlib.crc32(body))
    Path("store/campaigns/kept/experiments/e0001/train/log.txt").write_text(f"refused {ARGUMENT}")
    history = read_campaign("kept", "store")[1]
    keys = history.opened.campaign.model_dump()
    keys["workload"]["run"][1] = f"API_KEY={ROTATED}"

    more = len(history.experiments) + 1
    monkeypatch.setenv("PATH", f"{Path('bin').absolute()}:{os.environ['PATH']}")
    Path("bin").mkdir()
    Path("bin/branchwork-python").symlink_to(sys.executable)  # since `env` is the program here
    assert api.run(keys, store="store", experiments=more).recorded == more

    api.report("kept", store="store", out=tmp_path / "out/report.html")
    api.export("kept", tmp_path / "out/export", store="store")
    assert not files_with("made-up", tmp_path / "out")
    store, history = read_campaign("kept", "store")
    assert Contents(store, history, "e0001").log("train") == b"refused $BRANCHWORK_API_KEY"
