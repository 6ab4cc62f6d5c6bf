import pytest

from branchwork.errors import UserError
from branchwork.workloads.script.arguments import fill
from branchwork.workloads.script.inline_space import split_command


@pytest.mark.parametrize(
    ("written", "filled"),
    [
        (["model.lr={lr}", "{lr}-{lr}"], ["model.lr=0.1", "0.1-0.1"]),
        (["{word}", "{unknown}", "{}", '{"a": {lr}}'], ["{lr}; $(true)", "{unknown}", "{}", '{"a": 0.1}']),
        (["--momentum", "{off}", "--lr", "{lr}"], ["--lr", "0.1"]),
        (["--init={off}/model.pt", "opt.momentum={off}", "last"], ["last"]),
        (["{lr}", "{off}", "last"], ["0.1", "", "last"]),
        (["-c", "run '{off}' {lr}"], ["-c", "run '' 0.1"]),
    ],
)
def test_values_are_put_in_once_and_absent_options_are_left_out(written, filled):
    assert fill(written, {"lr": "0.1", "word": "{lr}; $(true)"}, {"off"}) == filled


def test_ranges_in_a_command_are_named_after_their_options():
    command = (
        "train --lr log(1e-4,1e-1) --batch-size=int(16,64,16) model.act=choice(relu,0.5,007) uniform(0,1)"
    )
    assert split_command(command.split()) == (
        ["train", "--lr", "{lr}", "--batch-size={batch-size}", "model.act={model.act}", "{argument5}"],
        {
            "lr": {"low": 1e-4, "high": 0.1, "log": True},
            "batch-size": {"low": 16, "high": 64, "step": 16, "type": "int"},
            "model.act": {"choices": ["relu", 0.5, "007"]},
            "argument5": {"low": 0, "high": 1},
        },
    )


@pytest.mark.parametrize(
    ("argument", "cause"),
    [
        ("0.1", "nothing to tune"),
        ("log(1)", "is not a range"),
        ("int(a,b)", "is not a range"),
        ("log(1,2,3,4)", "is not a range"),
    ],
)
def test_a_command_without_a_good_range_is_refused(argument, cause):
    with pytest.raises(UserError, match=cause):
        split_command(["train", "--lr", argument])
