"""Which user of this machine is at the other end of a loopback connection."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from ipaddress import IPv6Address, ip_address
from pathlib import Path

Address = tuple[str, int]
_TABLES = (Path("/proc/net/tcp"), Path("/proc/net/tcp6"))


def is_another_user(client: Address, server: Address) -> bool:
    """Whether the client is not known to be this process's user or root.

    False on a system that does not list its connections as Linux does.
    """
    for _ in range(3):  # a table that changes while it is read can skip a line
        owners = dict(_connections(server[1]))
        if not owners or owners.get((client, server)) in (os.geteuid(), 0):
            return False
    return True


def _connections(port: int) -> Iterator[tuple[tuple[Address, Address], int | None]]:
    """The local and remote address of each socket that has `port` at one end, and its owner."""
    for table in _TABLES:
        with suppress(OSError):
            for line in table.read_text().splitlines():
                if f":{port:04X} " in line:
                    _, local, remote, *_, uid, _, inode = line.split()[:10]
                    # A socket that its process has closed is listed as root's.
                    yield (_address(local), _address(remote)), int(uid) if int(inode) else None


def _address(text: str) -> Address:
    """The host is written as 32-bit words in the machine's byte order."""
    host, port = text.split(":")
    words = (int(host[first : first + 8], 16) for first in range(0, len(host), 8))
    address = ip_address(b"".join(word.to_bytes(4, sys.byteorder) for word in words))
    return str((isinstance(address, IPv6Address) and address.ipv4_mapped) or address), int(port, 16)
