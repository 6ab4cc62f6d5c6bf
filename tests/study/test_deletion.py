"""Deleting a campaign, also when that is interrupted."""

import json
import shutil
from contextlib import suppress
from pathlib import Path

import pytest

from branchwork import api
from branchwork.errors import UserError
from branchwork.store import open_store
from branchwork.store.layout import PartlyDeleted
from branchwork.study.deletion import remove_campaign

SPACE = {"x": {"low": 0, "high": 1}}


class Interrupted:
    """A store that takes only so many writes. It deletes one key at a time, as S3 does."""

    def __init__(self, store, writes):
        self._store, self._writes = store, writes

    def __getattr__(self, name):
        return getattr(self._store, name)

    def delete(self, prefix):
        for key in [*self._store.keys(prefix), prefix]:
            self._writes -= 1
            if self._writes < 0:
                raise KeyboardInterrupt
            self._store.delete(key)


def test_an_interrupted_delete_leaves_no_campaign_and_can_be_finished(store):
    study = api.study("trial", SPACE, store=store.url, agent="random")
    study.tell(study.ask(), 1)
    whole = {key: store.get(key) for key in store.keys("campaigns")}
    for writes in range(0, 100, 4):
        for key, content in whole.items():
            store.put(key, content)
        with suppress(KeyboardInterrupt):
            remove_campaign(Interrupted(store, writes), "trial")
        if not store.keys("campaigns"):
            break
        with pytest.raises(PartlyDeleted, match="run `branchwork delete trial`"):
            api.status("trial", store=store.url)
        with pytest.raises(PartlyDeleted):
            api.study("trial", SPACE, store=store.url)
        api.delete("trial", store=store.url)
        assert store.keys("") == []
    assert 4 < writes < 96
    assert api.study("trial", SPACE, store=store.url, agent="random").ask().id == "e0001"


def test_a_run_takes_nothing_from_a_partly_deleted_campaign(folder_store, tmp_path):
    keys = {
        "name": "trial",
        "workload": {"kind": "command", "run": ["true"]},
        "budget": {"experiments": 1},
    }
    folder_store.put("campaigns/trial/experiments/e0001/train/result.json", b"{}")
    with pytest.raises(KeyboardInterrupt):
        remove_campaign(Interrupted(folder_store, 0), "trial")
    with pytest.raises(UserError, match="trial is partly deleted"):
        api.run(keys, store=folder_store.url)


def test_splits_and_earlier_bundles_go_with_the_last_campaign_that_uses_them(tmp_path):
    root = shutil.copytree(Path(__file__).parents[1] / "stores/format-2/store", tmp_path / "store")
    store, shared, orphan = open_store(root), "a" * 64, "b" * 64
    store.put("campaigns/kept/experiments/e0001/train/request.json", json.dumps({"bundle": shared}).encode())
    shutil.copytree(root / "campaigns/kept", root / "campaigns/twin")
    for key in (f"bundles/{shared}", f"bundles/{orphan}", "bundles/mine.txt", "splits/mine/train.jsonl"):
        store.put(key, b"")
    splits = store.keys("splits")

    api.delete("kept", store=root)
    assert (store.keys("bundles"), store.keys("splits")) == (
        [f"bundles/{shared}", "bundles/mine.txt"],
        splits,
    )

    api.delete("twin", store=root)
    assert store.keys("") == ["bundles/mine.txt", "splits/mine/train.jsonl"]
