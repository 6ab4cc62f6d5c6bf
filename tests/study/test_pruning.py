import random
import shutil
from pathlib import Path

import pytest

from branchwork import api
from branchwork.cli.prune import prune
from branchwork.errors import UserError
from branchwork.store.folder import FolderStore
from branchwork.store.results import fetch_checkpoint
from branchwork.study.cleanup import prunable
from branchwork.study.winner import finalists
from support.keeping import Trial
from support.simulation import MemoryStore, Simulation, noisy_scores, rerun


def size_of(folder):
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


@pytest.mark.parametrize("seed", range(12))
def test_what_is_prunable_is_never_again_a_parent_or_a_finalist(seed):
    rng, store, gone = random.Random(seed), MemoryStore(), set()
    scheduler = rng.choice(["round-robin", "softmax", "ucb", "random"])
    search = {"traces": rng.randint(1, 4), "scheduler": scheduler, "inherit": True, "merge": 0.3}

    def check(history, event):
        assert gone.isdisjoint(getattr(event, "parents", ()))
        assert gone.isdisjoint(each.id for each in finalists(history))
        gone.update(prunable(history))
        assert gone.isdisjoint(history.in_flight)

    def outcome(proposal):
        return "failed" if proposal.parents and rng.random() < 0.2 else noisy_scores(proposal)

    for total, code in ((20, "first"), (35, rng.choice(["first", "second"]))):
        with Simulation(store, seed=seed, code=code, search=search, budget={"experiments": total}) as run:
            run.listener = check
            run.search(outcome, parallel=3, pick=rng.choice).conclude()
    assert len(gone) >= 35 - 2 * 4 - 2 * 3 - 2


@pytest.mark.slow
def test_prune_says_what_it_frees_and_the_campaign_goes_on(tmp_path, capsys):
    trial = Trial(tmp_path, store := tmp_path / "store", experiments=8)
    rows = [each.row() for each in trial.run().experiments.values()]
    before, planned = size_of(store), api.prune("trial", store=store, dry_run=True)
    assert size_of(store) == before < 50_000 + 8 * 1000 + 30_000
    assert api.prune("trial", store=store, keep=8).experiments == ()
    prune("trial", store=str(store))
    count, first = len(planned.experiments), planned.experiments[0]
    assert count >= 4
    assert capsys.readouterr().out.startswith(f"Freed {count}.0 KB from {count} checkpoints: {first}, ")
    assert size_of(store) <= before - planned.bytes
    with pytest.raises(UserError, match=f"the checkpoint of {first} was pruned"):
        api.export("trial", tmp_path / "out", store=store, experiment=first)
    assert [each.row() for each in trial.history.experiments.values()] == rows
    assert all(each.merit is not None for each in trial.run(10).experiments.values())
    assert (api.export("trial", tmp_path / "out", store=store) / "checkpoint/frozen").stat().st_size == 50_000


def test_keep_prunes_as_it_goes_and_a_rerun_names_the_pruned_parent(tmp_path):
    trial = Trial(tmp_path, tmp_path / "store", experiments=8, keep="needed")
    history = trial.run()
    assert any(line.endswith("1.0 KB freed") for line in trial.said)
    assert api.prune("trial", store=trial.store).experiments == ()
    assert len(list(tmp_path.glob("store/campaigns/trial/checkpoints/files/*"))) == 1 + 8 - len(
        prunable(history)
    )
    orphan = next(id for id, each in history.proposals.items() if prunable(history) & set(each.parents))
    fields = history.campaign.model_dump(exclude_unset=True)
    with pytest.raises(UserError, match="was pruned"):
        rerun(FolderStore(tmp_path / "store"), orphan, "token", **fields)


@pytest.mark.slow
def test_a_prune_that_is_killed_at_any_write_damages_nothing_and_can_be_finished(tmp_path, monkeypatch):
    history = Trial(tmp_path, tmp_path / "whole", experiments=6).run()
    shutil.copytree(tmp_path / "whole", tmp_path / "pruned")
    assert api.prune("trial", store=tmp_path / "pruned").experiments
    left = FolderStore(tmp_path / "pruned").keys("campaigns/trial/checkpoints/files")

    def dying(method, writes):
        return lambda *arguments: (next(writes), method(*arguments))

    for survived in range(100):
        store, writes = (
            FolderStore(shutil.copytree(tmp_path / "whole", tmp_path / f"s{survived}")),
            iter(range(survived)),
        )
        with monkeypatch.context() as patch:
            for name in ("put", "delete"):
                patch.setattr(FolderStore, name, dying(getattr(FolderStore, name), writes))
            try:
                api.prune("trial", store=store.url)
                break
            except (StopIteration, RuntimeError):
                pass
        for id in history.experiments:
            try:
                fetch_checkpoint(store, "trial", id, tmp_path / f"s{survived}-{id}")
            except UserError:
                assert id in prunable(history)
        api.prune("trial", store=store.url)
        assert store.keys("campaigns/trial/checkpoints/files") == left
    assert 3 < survived < 99


def test_checkpoints_of_format_1_are_pruned_too(tmp_path, monkeypatch):
    store = shutil.copytree(Path(__file__).parents[1] / "stores/format-1/store", tmp_path / "store")
    monkeypatch.setattr("branchwork.study.cleanup.prunable", lambda *_: {"e0001"})
    size = size_of(store / "campaigns/kept/experiments/e0001/train/checkpoint")
    assert api.prune("kept", store=store).bytes == size > 0
    with pytest.raises(UserError, match="e0001 was pruned"):
        api.export("kept", tmp_path / "out", store=store, experiment="e0001")
