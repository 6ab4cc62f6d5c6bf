import pytest

from branchwork.grpo import train
from branchwork.grpo.models import load_policy
from support.puzzle_models import ITEMS, RECIPE, save_picture_model


@pytest.fixture(scope="session")
def warm_checkpoint(tmp_path_factory):
    """`tiny`, trained until it mostly keeps to the protocol and sometimes solves a small lake."""
    folder = tmp_path_factory.mktemp("warm")
    train(RECIPE.replace(warm_steps=30, steps=0), ITEMS["train"], folder)
    return folder


@pytest.fixture
def policy(warm_checkpoint):
    return load_policy(warm_checkpoint)


@pytest.fixture(scope="session")
def picture_model(tmp_path_factory):
    return save_picture_model(tmp_path_factory.mktemp("picture-model"))
