"""What `git add .` would take of a folder that holds a store."""

import subprocess

import pytest

from branchwork.store import open_store

KEYS = ["campaigns/trial/experiments/e1/train/artifacts/.gitignore", "splits/abc/val.jsonl"]


@pytest.mark.parametrize(
    ("place", "before"),
    [(".branchwork", []), (".", []), (".", ["campaigns/mine.yaml"]), ("runs", ["runs/campaigns/mine.yaml"])],
)
def test_git_ignores_the_store_and_none_of_the_users_files(tmp_path, monkeypatch, place, before):
    monkeypatch.chdir(tmp_path)
    for name in before:
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).touch()
    store = open_store(place)
    for key in KEYS:
        store.put(key, b"")
    (tmp_path / "later.py").touch()
    subprocess.run(["git", "init", "-q"], check=True)

    seen = subprocess.check_output(["git", "ls-files", "--others", "--exclude-standard"], text=True)

    assert set(seen.split()) == {*before, "later.py"}
    assert store.keys("campaigns/trial") + store.keys("splits") == KEYS
