import numpy as np
import pytest

from branchwork.config.loading import load_campaign
from branchwork.errors import UserError
from branchwork.metabbo import optimizer
from branchwork.metabbo.checkpoint import FILE_NAME, SHIPPED, Checkpoint, Provenance, write_arrays
from branchwork.metabbo.contenders import Contender
from branchwork.metabbo.items import grid
from branchwork.metabbo.registry import LEARNED
from branchwork.metabbo.suites.registry import suite_named
from branchwork.metabbo.training.scoring import run_items
from branchwork.metabbo.workload import MetaBBO


@pytest.mark.parametrize("kind", LEARNED)
def test_shipped_weights_come_from_the_campaign_beside_them_and_saw_no_test_function(kind):
    folder = SHIPPED / kind.replace("pilot", "pilot-v1")  # test_pilot.py checks version 2
    campaign = load_campaign(folder / "campaign.yaml")
    workload = MetaBBO(**campaign.workload.options)
    workload.check_space(campaign.space)
    provenance = Checkpoint.load(folder).provenance

    assert provenance.optimizer == workload.optimizer == kind
    assert set(provenance.functions) == {item["function"] for item in workload.make_splits(0)["train"]}
    assert set(provenance.functions) <= set(suite_named(provenance.suite).training_functions())


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "function"), [("lde", 17), ("gleet", 1)])
def test_shipped_weights_beat_their_untrained_selves_on_validation_problems(kind, function):
    """Each on a function where its gain is far above the noise, since runs differ between processors."""
    items = grid([function], range(6, 9), 10)
    trained, untrained = (run_items(optimizer(n), items, 8, 20_000, 0) for n in (kind, f"{kind}=untrained"))

    assert trained.targets_reached.mean() > untrained.targets_reached.mean() + 0.05


@pytest.mark.parametrize("inner", ["", "checkpoint"])
def test_a_checkpoint_folder_and_an_export_both_load(tmp_path, inner):
    shipped = Checkpoint.load(SHIPPED / "lde")
    shipped.save(tmp_path / "a=b" / inner)

    loaded = Contender.named(f"lde={tmp_path / 'a=b'}").checkpoint

    assert loaded.provenance == shipped.provenance
    np.testing.assert_equal(loaded.weights, shipped.weights)


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda path: None, "not a checkpoint folder"),
        (lambda path: path.write_bytes((SHIPPED / "lde" / FILE_NAME).read_bytes()[:-9]), "cannot read"),
        (lambda path: write_arrays(path, {}, '{"format": 2}'), "not a policy that this version reads"),
        (lambda path: Checkpoint.load(SHIPPED / "gleet").save(path.parent), "weights for gleet, not for lde"),
        (
            lambda path: Checkpoint(Provenance(optimizer="lde", origin=0), {"w": np.ones(2)}).save(
                path.parent
            ),
            "do not fit",
        ),
    ],
)
def test_a_wrong_or_damaged_checkpoint_is_refused(tmp_path, write, cause):
    write(tmp_path / FILE_NAME)

    with pytest.raises(UserError, match=cause):
        optimizer(f"lde={tmp_path}")
