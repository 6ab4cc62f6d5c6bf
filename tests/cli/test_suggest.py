import pytest
from typer.testing import CliRunner

from branchwork.cli.app import app
from branchwork.errors import UserError
from branchwork.store import open_store
from support.advising import SPACE, Trial

CHOICES = ["relu", "007", "[x", "a=b", 2, "2", None, [64, 64]]


@pytest.fixture
def trial(tmp_path):
    space = SPACE | {"activation": {"choices": CHOICES}}
    return Trial(open_store(tmp_path), space=space, budget={"experiments": 1})


def suggest(trial, *arguments):
    command = ["suggest", "trial", "--store", trial.store.url, *arguments]
    return CliRunner().invoke(app, command, catch_exceptions=False)


@pytest.mark.parametrize(
    ("typed", "value"),
    list(zip(["relu", "007", "[x", "a=b", "2", "'2'", "null", "[64,64]"], CHOICES, strict=True)),
)
def test_the_suggestion_runs_next_with_its_author_and_the_values_as_typed(trial, typed, value):
    assert suggest(trial, "lr=3e-4", f"activation={typed}", "--by", "me").exit_code == 0
    proposal = trial.propose()
    assert (proposal.params, proposal.source) == ({"lr": 3e-4, "activation": value}, "person:me")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["lr=5", "activation=relu"], "lr: 5 is outside 0.0001 to 1"),
        (["lr=.nan", "activation=relu"], "lr: nan is outside"),
        (["lr=0,1", "activation=relu"], "lr: '0,1' is not a number"),
        (["lr=0.1", "activation=gelu"], "activation: 'gelu' is not one of"),
        (["lr=0.1"], "activation: no value was given"),
        (["lrr=0.1"], "'lrr' is not in the space; did you mean 'lr'"),
        (["lr=0.1", "lr=0.2"], "lr is given twice"),
        (["lr", "0.1"], "write 'lr' as PARAM=VALUE"),
    ],
)
def test_a_bad_suggestion_is_refused_by_parameter(trial, arguments, message):
    with pytest.raises(UserError, match=message):
        suggest(trial, *arguments)
    assert trial.store.keys(trial.ledger.keys.inbox) == []


def test_it_says_when_the_budget_is_spent(trial):
    assert "has spent its budget" in suggest(trial.run(1), "lr=0.1", "activation=relu").stderr
