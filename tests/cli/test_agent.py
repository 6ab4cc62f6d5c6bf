import json

import event_model
import pytest
from pyarrow.parquet import read_table
from typer.testing import CliRunner

from branchwork.cli.app import app
from branchwork.errors import UserError
from branchwork.store import open_store
from support.advising import SPACE, Trial

HOSTILE = "[red]\x1b[2J"


@pytest.fixture(scope="module")
def trial(tmp_path_factory):
    return (
        Trial(
            open_store(tmp_path_factory.mktemp("store")),
            lambda params, parent: [params["lr"], 1 - params["lr"] / 2],
            space=SPACE | {"label": {"choices": [HOSTILE]}},
            agent="random",
            observers=["decomposition"],
        )
        .run(5)
        .close()
    )


def agent(trial, *arguments):
    command = ["agent", "trial", "--store", trial.store.url, *map(str, arguments)]
    return CliRunner().invoke(app, command, catch_exceptions=False).stdout


def rows(trial, *arguments):
    return [json.loads(line) for line in agent(trial, *arguments, "--json").splitlines()]


def test_it_lists_the_runs_and_what_each_agent_reports(trial):
    counts = [(row["agent"], row["tell"], row["ask"], row["report"]) for row in rows(trial)]
    assert counts == [("random", 5, 6, 1), ("decomposition", 5, 0, 1)]
    assert "decomposition reports" in agent(trial)


def test_a_stream_shows_users_text_as_text(trial):
    assert [row["x.lr"] for row in rows(trial, "--stream", "ask")] == [x["lr"] for x in trial.points]
    shown = agent(trial, "--stream", "tell", "--run", 1)
    assert (shown.count(r"[red]\x1b[2J"), shown.count("\x1b")) == (5, 0)


def test_it_shows_what_was_known_behind_an_experiment(trial):
    assert [row["id"] for row in rows(trial, "--behind", "e0004")] == ["e0001", "e0002"]


def test_it_exports_parquet(trial, tmp_path):
    agent(trial, "--parquet", tmp_path)
    scores = [experiment.result.score for experiment in trial.history.experiments.values()]
    assert read_table(tmp_path / "1-random-tell.parquet")["y"].to_pylist() == scores
    assert len(list(tmp_path.iterdir())) == 5


def test_it_exports_valid_event_model_documents(trial, tmp_path):
    agent(trial, "--documents", tmp_path / "runs.jsonl", "--run", 2)
    documents = [json.loads(line) for line in (tmp_path / "runs.jsonl").read_text().splitlines()]
    assert [name for name, _ in documents] == ["start", *["descriptor"] * 2, *["event"] * 6, "stop"]
    for name, document in documents:
        event_model.schema_validators[event_model.DocumentNames[name]].validate(document)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["--run", 3], "choose from 1 to 2"), (["--behind", "e0099"], "an ask for 'e0099'")],
)
def test_what_is_not_there_is_refused(trial, arguments, message):
    with pytest.raises(UserError, match=message):
        agent(trial, *arguments)
