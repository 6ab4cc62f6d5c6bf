"""The commands that read a store, on a campaign full of text that must stay text."""

import csv
import io
import json
import sys

import jsonschema
import pytest
from pyarrow import parquet

from branchwork.config.loading import load_campaign, parse_yaml
from branchwork.store import open_store
from branchwork.store.results import StageResult, save_result
from support.simulation import Simulation

HOSTILE = "=SUM(A1) [red]x[/bold] :smile: \x1b]0;title\x07 ../../up"
SHOWN = "=SUM(A1) [red]x[/bold] :smile: \\x1b]0;title\\x07 ../../up"
FIELDS = {
    "space": {"x": {"low": 0, "high": 1}, "@word": {"choices": [HOSTILE]}},
    "budget": {"experiments": 4},
}


@pytest.fixture
def store(tmp_path):
    store = open_store(tmp_path / ".branchwork")
    with Simulation(store, **FIELDS) as run:
        run.search(lambda each: HOSTILE if each.id == "e0002" else [int(each.id[1:]) - 10] * 2, parallel=1)
        run.conclude(scores=[2, 4], baselines={HOSTILE: [1, 1]})
        place = run.request("e0004", "train").place
    save_result(store, place, StageResult())
    store.put(place.log, f"epoch 1\r{HOSTILE}\n".encode())
    return store


@pytest.mark.usefixtures("store")
def test_status_and_ledger_give_the_contracts_json(branchwork):
    status = json.loads(branchwork("status", "trial", "--json")[1])
    assert (
        status.items() >= {"state": "finished", "winner": "e0004", "test_score": 3, "test_looks": 1}.items()
    )
    rows = [json.loads(line) for line in branchwork("ledger", "trial", "--json")[1].splitlines()]
    assert [
        (row["id"], row["trace"], row["parents"], row["status"], row["score"], row["error"]) for row in rows
    ] == [
        ("e0001", 0, [], "accepted", -9, None),
        ("e0002", 1, [], "failed", None, HOSTILE),
        ("e0003", 2, [], "accepted", -7, None),
        ("e0004", 2, ["e0003", "e0001"], "accepted", -6, None),
    ]
    assert rows[0]["params"]["@word"] == HOSTILE


@pytest.mark.usefixtures("store")
@pytest.mark.parametrize("command", ["status", "ledger", "logs"])
def test_markup_and_escapes_stay_text_in_the_terminal(branchwork, command):
    code, out, _ = branchwork(command, "trial")
    assert code == 0
    assert SHOWN in out
    assert "\x1b" not in out


@pytest.mark.usefixtures("store")
def test_formulas_stay_text_in_exported_tables(branchwork, tmp_path):
    assert branchwork("export", "trial", "--out", "out")[:2] == (0, f"{tmp_path}/out\n")
    with (tmp_path / "out/ledger.csv").open(encoding="utf-8-sig", newline="") as stream:
        rows = list(csv.DictReader(stream))
    assert (rows[0]["score"], rows[0]["params.@word"], rows[1]["error"]) == (
        "-9.0",
        f"'{HOSTILE}",
        f"'{HOSTILE}",
    )
    assert f"'{HOSTILE},1.0" in (tmp_path / "out/test.csv").read_text()
    assert parquet.read_table(tmp_path / "out/ledger.parquet")["error"].to_pylist()[1] == HOSTILE


@pytest.mark.usefixtures("store")
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["status", "trail"], "did you mean 'trial'?"),
        (["status", "../trial"], "is not a campaign name"),
        (["delete", "..", "--yes"], "there is no campaign '..'"),
        (["logs", "trial", "../e0001"], "they run from e0001 to e0004"),
        (["export", "trial", "--out", "."], "is not empty"),
        (["export", "trial", "--out", "out", "--experiment", "e0002"], "has not succeeded"),
        (["report", "trial", "--out", "."], "Is a directory"),
    ],
)
def test_a_mistake_is_one_line_and_status_2(branchwork, arguments, cause):
    code, out, error = branchwork(*arguments)
    assert (code, out, error.count("\n")) == (2, "", 1)
    assert cause in error


def test_list_names_a_damaged_campaign_and_shows_the_rest(branchwork, store):
    store.put("campaigns/broken/ledger/00000001.json", b"{")
    code, out, error = branchwork("list")
    assert code == 1
    assert out.splitlines()[-1].split() == ["trial", "finished", "4", "-6", "3"]
    assert "broken/ledger/00000001.json is damaged" in error


def test_delete_asks_first(branchwork, store, monkeypatch):
    for answer, left in (("n", ["trial"]), ("y", [])):
        monkeypatch.setattr(sys, "stdin", io.StringIO(answer))
        branchwork("delete", "trial")
        assert store.folders("campaigns") == left


def test_watch_follows_a_campaign_to_its_end(branchwork, tmp_path, monkeypatch):
    with Simulation(open_store(tmp_path / ".branchwork")) as run:
        monkeypatch.setattr("branchwork.cli.status.time.sleep", lambda _: run.search().conclude())
        _, out, _ = branchwork("status", "trial", "--watch", "--json")
    assert [json.loads(line)["state"] for line in out.splitlines()] == ["running", "finished"]


def test_new_writes_a_campaign_that_fits_the_schema_and_overwrites_nothing(branchwork, tmp_path):
    assert branchwork("new", "2027")[0] == 0
    file = tmp_path / "2027/campaign.yaml"
    assert load_campaign(file).name == "2027"
    schema, content = json.loads(branchwork("schema")[1]), parse_yaml(file.read_bytes(), "")
    jsonschema.validate(content | {"agent": "gp"}, schema)
    with pytest.raises(jsonschema.ValidationError, match="serch"):
        jsonschema.validate(content | {"serch": {}}, schema)
    assert "already has campaign.yaml" in branchwork("new", "2027")[2]


def test_the_shell_completes_commands(branchwork, monkeypatch):
    for name, value in {
        "_BRANCHWORK_COMPLETE": "complete_bash",
        "COMP_WORDS": "branchwork le",
        "COMP_CWORD": "1",
    }.items():
        monkeypatch.setenv(name, value)
    assert branchwork()[1].split() == ["ledger"]
