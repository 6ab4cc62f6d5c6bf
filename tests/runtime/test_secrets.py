"""What counts as a secret, and what does not. Every value here is made up."""

import json
import shlex

import pytest

from branchwork.errors import UserError
from branchwork.runtime.secrets.masking import Masks
from branchwork.runtime.secrets.references import Hider, masking_errors, reveal, without_secrets

SHAPED = "hf_" + "MadeUp0123456789" * 2


@pytest.mark.parametrize(
    ("line", "secret"),
    [
        ("--api-key {}", "open-sesame"),
        ("--token={} --lr 1", "open-sesame"),
        ("--hfToken {}", "open-sesame"),
        ("--password '{}'", 'a b,"c'),
        ("+db.password={}", "abc1"),
        ("env WANDB_API_KEY={} python t.py", "0123456789abcdef"),
        ("--weather-key {}", "0123456789abcdef"),
        ("--db postgresql://me:{}@host/db", "p@ss1"),
        ("--url 'https://host/a?x=1&access_token={}&y=2'", "open-sesame"),
        ("-H 'Authorization: Bearer {}'", "open-sesame-123"),
        ("sh -c 'python t.py --client-secret {} --lr 1'", "open-sesame"),
        ("""--config '{{"api_key": "{}", "lr": 1}}'""", "open-sesame"),
        ("{}", SHAPED),
        ("--login {}", "known-from-the-environment"),
    ],
)
def test_a_secret_in_a_command_is_hidden_and_comes_back(line, secret):
    command, hider = shlex.split(line.format(secret)), Hider({"MY_TOKEN": "known-from-the-environment"})

    hidden = hider.hide(command)

    assert list(hider.found.values()) == [secret]
    assert hidden == [word.replace(secret, f"<secret:{next(iter(hider.found))}>") for word in command]
    assert reveal(hidden, hider.found) == command
    assert Hider({}).hide(hidden) == hidden


@pytest.mark.parametrize(
    "line",
    [
        "--max-tokens 512 --tokenizer gpt2 --max_new_tokens=100000000 --token-budget 100000000",
        "--eos-token '<|endoftext|>' --pad_token=[PADDING] --pool-token first_and_last --token cls",
        "--sort-key val_top1_accuracy --key accuracy --first-pass greedy_search",
        "--use-auth-token True --api-key --verbose --password {password}",
        "--api-key-file key.txt --credentials account.json --key-env OPENAI_API_KEY",
        "--revision 0123456789abcdef0123456789abcdef01234567 --task sk-learn-gradient-boosting",
        "sh -c 'python t.py --token $HF_TOKEN' http://localhost:8000/a@b",
        "--prompt 'Give the password: briefly, and the next token: whichever'",
    ],
)
def test_an_ordinary_argument_is_left_alone(line):
    assert Hider({}).hide(shlex.split(line)) == shlex.split(line)


def test_options_are_the_same_whatever_their_secrets_are():
    def options(first, second, rate=1):
        return without_secrets({"llm": {"api_key": first}, "run": ["--api-key", second], "rate": rate}, {})

    assert options("open-sesame", "open-sesame") == options("open-barley", "<secret:MINE>")
    assert options("open-sesame", "open-sesame") != options("open-sesame", "open-sesame", rate=2)


def test_a_log_loses_the_secrets_of_any_variable_and_nothing_else():
    secrets = {"HF_TOKEN": "open-sesame", "PGPASSWORD": "abc1", "SECRET_KEY_BASE": 'a"quoted/one'}
    others = {"TOKENIZERS_PARALLELISM": "disabled", "SSH_AUTH_SOCK": "/tmp/agent", "CACHE_KEY": "resnet50"}
    masks = Masks.for_logs(secrets | others | {"DATABASE_URL": "postgres://me:in-a-url@host"})

    assert (
        json.loads(masks.text(json.dumps(secrets | others)))
        == {name: f"${name}" for name in secrets} | others
    )
    assert masks.text(f"in-a-url xabc1 {SHAPED}") == "$DATABASE_URL xabc1 <secret>"


def test_a_password_that_is_a_word_is_left_in_data():
    vocabulary = '{"password":1,"://":2,"a":3,"@b":4}'
    assert Masks.for_data({"DB_PASSWORD": "password"}).text(vocabulary) == vocabulary


def test_an_error_does_not_quote_the_start_of_a_secret():
    with pytest.raises(UserError, match=r"not 'python t.py --api-key <secret>$"), masking_errors({}):
        raise UserError("should be a list, not 'python t.py --api-key open-se")
