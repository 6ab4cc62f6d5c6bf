import json
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from branchwork import api
from branchwork.cli.app import app
from branchwork.errors import UserError
from branchwork.grpo import train
from support.puzzle_models import LAKES, RECIPE

LAKE = "SFG\nFFF\nFFF"


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    """It knows one lake by heart."""
    folder = tmp_path_factory.mktemp("checkpoint")
    train(
        RECIPE.replace(warm_steps=40, warm_batch=1, steps=0), [{"task_id": 1, "initial_state": LAKE}], folder
    )
    return folder


@pytest.fixture
def levels(tmp_path):
    (tmp_path / "lakes.txt").write_text(f"SHG\n\n; the known one\n{LAKE}\n")
    return tmp_path / "lakes.txt"


def play(*arguments):
    return CliRunner().invoke(app, ["play", *map(str, arguments)], catch_exceptions=False).stdout


def test_a_level_is_shown_turn_by_turn(checkpoint, levels):
    start, first, second, answer, verdict = play(checkpoint, "--levels", levels, "--level", 2).split("\n\n")
    assert start == f"initial state:\n{LAKE}"
    assert first.endswith('"Right"}}</tool_call>\nafter step 1:\nFSG\nFFF\nFFF')
    assert "Solved. Give your answer." in second
    assert answer == "[turn 3] <think></think><answer>Right Right</answer>"
    assert verdict == "Solved. Reward 2: answer 1, tool 0.5, form 0.3, directions 0.2.\n"


def test_without_levels_the_seed_picks_a_puzzle(checkpoint):
    first, again, other = (play(checkpoint, "--seed", seed).split("\n\n")[0] for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize(
    ("level", "cause"), [(1, "'lakes-1': the puzzle cannot be solved"), (3, "has only 2")]
)
def test_a_bad_level_is_refused(checkpoint, levels, level, cause):
    with pytest.raises(UserError, match=cause):
        play(checkpoint, "--levels", levels, "--level", level)


def test_a_folder_that_is_no_checkpoint_is_refused_before_torch_loads(tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "branchwork", "play", tmp_path]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 2
    assert "is not a checkpoint of the grpo workload" in result.stderr
    assert "| torch" not in result.stderr


@pytest.mark.slow
def test_the_winner_of_a_campaign_plays(tmp_path):
    workload = {"kind": "grpo", **RECIPE.replace(warm_steps=60).model_dump(), "generate": LAKES.model_dump()}
    campaign = {"name": "lakes", "workload": workload, "search": {"traces": 1}, "budget": {"experiments": 1}}
    (tmp_path / "campaign.yaml").write_text(json.dumps(campaign))
    status = api.run(tmp_path / "campaign.yaml", store=tmp_path / "store")
    assert status.test_score > status.baselines["untrained"].score.mean
    assert "[turn 1] " in play("lakes", "--store", tmp_path / "store")
