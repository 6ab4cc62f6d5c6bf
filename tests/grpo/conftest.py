import pytest
import torch

from branchwork.grpo import train
from branchwork.grpo.models import load_policy
from support.puzzle_models import ITEMS, RECIPE, save_picture_model


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    """Such small models gain nothing from threads, which stall each other on a busy machine."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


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
