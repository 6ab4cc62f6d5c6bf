"""Changing this process's variables for a while."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

_NO_PROXY = ("no_proxy", "NO_PROXY")


@contextmanager
def variables(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def loopback_without_proxy(current: Mapping[str, str]) -> dict[str, str]:
    """Both spellings of `no_proxy`, with 127.0.0.1 and the user's own exceptions."""
    hosts = [host.strip() for name in _NO_PROXY for host in current.get(name, "").split(",") if host.strip()]
    joined = "*" if "*" in hosts else ",".join(dict.fromkeys([*hosts, "127.0.0.1"]))  # `*` works only alone
    return dict.fromkeys(_NO_PROXY, joined)
