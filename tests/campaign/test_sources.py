"""Where deployments find their campaign, and which campaign a night's data belongs to."""

from datetime import datetime

import pytest

from branchwork.campaign.opening import Extension
from branchwork.campaign.prepare import prepare
from branchwork.campaign.sources import for_todays_data, given_campaign, recorded_setup
from branchwork.config.loading import load_campaign
from branchwork.config.settings import Settings
from branchwork.errors import UserError
from branchwork.store import open_store
from support.simulation import Simulation
from support.travelling import write_campaign

INLINE = "{name: typed, workload: metabbo, budget: {experiments: 1}}"


def test_an_inline_campaign_has_an_empty_folder():
    with given_campaign(" ", INLINE, "store") as (campaign, folder):
        assert (campaign.name, list(folder.iterdir())) == ("typed", [])


@pytest.mark.parametrize(
    ("file", "inline", "cause"),
    [
        ("", "\n", "either file or inline"),
        ("example:command", INLINE, "either file or inline"),
        ("", "name: typed\nbudgit: 1", "inline, line 2: budgit: unknown key"),
        ("/no/such/campaign.yaml", "", "cannot read the campaign file"),
    ],
)
def test_a_form_filled_in_wrongly_says_how(file, inline, cause):
    with pytest.raises(UserError, match=cause), given_campaign(file, inline, "store"):
        pass


def test_a_file_on_s3_brings_its_folder_unless_that_holds_the_store(s3_url):
    for key in ("code/campaign.yaml", "code/lib/step.py", "code-old/step.py"):
        open_store(s3_url).put(key, INLINE.encode())
    file = f"{s3_url}/code/campaign.yaml"

    with given_campaign(file, "", f"{s3_url}/store") as (_, folder):
        assert sorted(path.name for path in folder.rglob("*.*")) == ["campaign.yaml", "step.py"]
    with given_campaign(file, "", f"{s3_url}/code/store") as (campaign, folder):
        assert (campaign.name, list(folder.iterdir())) == ("typed", [])
    with pytest.raises(UserError, match="there is no campaign file"), given_campaign(f"{file}x", "", ""):
        pass


@pytest.fixture
def night(tmp_path):
    """Adds an experiment as `nightly` would, with that many items, and returns the campaign's name."""
    file, settings = write_campaign(tmp_path, "trip"), Settings(store=str(tmp_path / "store"))

    def run(token, items, day, hour=2):
        (tmp_path / "items.jsonl").write_text("".join(f'{{"id": {id}}}\n' for id in range(items)))
        setup = for_todays_data(
            prepare(load_campaign(file), tmp_path, settings), token, datetime(2027, 1, day, hour)
        )
        with Simulation(
            setup.store, Extension(token=token), splits=setup.splits, name=setup.campaign.name
        ) as run:
            if run.driver:
                run.search().conclude()
        return setup.campaign.name

    return run


def test_new_data_starts_a_dated_campaign_which_later_nights_extend(night):
    assert [night("a", 10, day=1), night("b", 10, day=2)] == ["trip", "trip"]
    assert [night("c", 11, day=3), night("d", 11, day=4)] == ["trip-2027-01-03"] * 2
    assert night("e", 12, day=3, hour=14) == "trip-2027-01-03-140000"
    assert night("f", 10, day=5) == "trip"


def test_a_retry_on_newer_data_starts_no_second_campaign(night):
    night("a", 10, day=1)

    with pytest.raises(UserError, match="the data of trip has changed"):
        night("a", 11, day=2)


def test_a_rerun_asks_for_the_file_when_the_store_lacks_the_code(night, tmp_path):
    night("a", 10, day=1)
    settings = Settings(store=str(tmp_path / "store"))

    for id, cause in ("e0001", "the store lacks its code; give file"), ("e7", "has no experiment 'e7'"):
        with pytest.raises(UserError, match=cause), recorded_setup("trip", id, settings):
            pass
