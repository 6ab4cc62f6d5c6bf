"""What a step away from its driver is given, and what it tells."""

import pytest

from branchwork.errors import UserError
from branchwork.execution.log import LIMIT, Log
from branchwork.execution.remote import forwarded_variables, store_variables


def test_only_named_variables_and_portable_keys_travel():
    variables = {
        "HF_TOKEN": "a",
        "HOME": "/me",
        "AWS_PROFILE": "me",
        "AWS_ACCESS_KEY_ID": "b",
        "AWS_ENDPOINT_URL": "",
    }

    assert forwarded_variables(["HF_TOKEN"], variables) == {"HF_TOKEN": "a"}
    assert store_variables(variables) == {"AWS_ACCESS_KEY_ID": "b"}


def test_a_variable_that_cannot_be_forwarded_is_named():
    with pytest.raises(UserError, match=r"workload\.env: ABSENT, EMPTY must be set"):
        forwarded_variables(["ABSENT", "EMPTY", "SET"], {"EMPTY": "", "SET": "1"})


def test_news_never_shows_half_a_secret():
    log = Log(["KEY"], {"KEY": "open-sesame"})
    log.write(b"one\nthe key is open-")
    assert log.news() == "one"

    log.write(b"sesame")

    assert (log.news(), log.news(ended=True)) == ("", "the key is $KEY")


def test_news_of_a_flood_stops_and_says_where_the_rest_is():
    log = Log(variables={})
    log.write(b"line\n" * LIMIT)

    assert len(log.news()) <= LIMIT // 4
    assert log.news(ended=True) == "[the log goes on in the store]"
