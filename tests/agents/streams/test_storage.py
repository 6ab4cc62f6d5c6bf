from collections import Counter
from pathlib import Path

import event_model
import pytest

from branchwork.agents import GP, load_runs
from branchwork.agents.streams.storage import latest_reports
from branchwork.errors import StoreError
from branchwork.store import open_store
from support.advising import SPACE, Trial


def item_scores(params, parent):
    before = parent.result.score if parent else 0
    return None if params["lr"] > 0.3 else [before + params["lr"], before, before - params["lr"] / 2]


@pytest.fixture(scope="module")
def trial(tmp_path_factory):
    """A campaign on `gp` that crashed once."""
    store = open_store(tmp_path_factory.mktemp("store"))
    trial = Trial(store, item_scores, agent="gp", observers=["cluster", "decomposition"]).run(7)
    trial.resume()
    return trial.run(3).close()


def test_every_past_ask_can_be_made_again_from_the_tell_stream(trial):
    again = {}
    for run in load_runs(trial.store, "trial"):
        for ask in range(len(run.rows("ask"))):
            observations, context = run.behind(ask)
            agent = GP(SPACE, seed=run.start.seed)
            for observation in observations:
                agent.tell(*observation)
            [again[context.id]] = agent.ask(1, context)[1]
    assert list(again.values()) == trial.points
    assert any(row["acquisition"] for row in load_runs(trial.store, "trial")[0].rows("ask"))


@pytest.mark.parametrize("inherit", [True, False])
def test_a_past_ask_says_whether_children_inherited(folder_store, inherit):
    Trial(folder_store, agent="auto", search={"inherit": inherit}).run(2).close()
    (run,) = load_runs(folder_store, "trial")
    assert run.behind(0)[1].inherits is inherit


def test_exported_documents_are_valid_and_hang_together(trial):
    statuses = Counter()
    for run in load_runs(trial.store, "trial"):
        documents = list(run.documents())
        for name, document in documents:
            event_model.schema_validators[event_model.DocumentNames[name]].validate(document)
        (_, start), *middle, (_, stop) = documents
        descriptors = {d["uid"]: d for name, d in middle if name == "descriptor"}
        events = [d for name, d in middle if name == "event"]
        assert all(e["data"].keys() == descriptors[e["descriptor"]]["data_keys"].keys() for e in events)
        assert Counter(descriptors[e["descriptor"]]["name"] for e in events) == stop["num_events"]
        assert {d["run_start"] for d in [stop, *descriptors.values()]} == {start["uid"]}
        statuses[stop["exit_status"]] += 1
    assert statuses == {"abort": 3, "success": 3}


def test_the_latest_reports_are_those_of_the_run_that_ended(trial):
    reports = latest_reports(trial.store, "trial")
    assert {name: report["known"] for name, report in reports.items()} == dict.fromkeys(
        ["gp", "cluster", "decomposition"], 10
    )
    assert reports["gp"]["y"] == trial.history.best.result.score
    assert len(reports["cluster"]["labels"]) == 3


def test_streams_go_through_either_store(store):
    trial = Trial(store, agent="random").run(3).close()
    [run] = load_runs(store, "trial")
    assert run.table("tell")["id"].to_pylist() == list(trial.history.experiments)


def test_a_damaged_chunk_stops_no_campaign_and_is_never_passed_off_as_whole(folder_store, caplog):
    trial = Trial(folder_store, agent="random").run(4, parallel=1)
    chunk = Path(folder_store.url, folder_store.keys(trial.ledger.keys.agents)[1])
    chunk.write_bytes(chunk.read_bytes()[:50])
    trial.resume()
    trial.run(1).close()
    damaged, whole = load_runs(folder_store, "trial")
    assert str(chunk) in caplog.text
    assert len(whole.behind(-1)[0]) == 4
    with pytest.raises(StoreError, match="tell stream of random is lost"):
        damaged.behind(-1)
