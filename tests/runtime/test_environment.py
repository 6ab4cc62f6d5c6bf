import pytest

from branchwork.runtime.environment import loopback_without_proxy


@pytest.mark.parametrize(
    ("given", "hosts"),
    [
        ({}, "127.0.0.1"),
        ({"NO_PROXY": "minio.lab"}, "minio.lab,127.0.0.1"),
        ({"no_proxy": "a, 127.0.0.1", "NO_PROXY": "b,a"}, "a,127.0.0.1,b"),
        ({"NO_PROXY": "*"}, "*"),
    ],
)
def test_the_user_s_exceptions_are_kept_under_both_spellings(given, hosts):
    assert loopback_without_proxy(given) == {"no_proxy": hosts, "NO_PROXY": hosts}
