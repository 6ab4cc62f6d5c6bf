"""Seeds that depend on what a thing is, never on when or where it runs."""

import hashlib
import json


def derive_seed(seed: int, *identity: str | int) -> int:
    """A 31-bit seed, which every language and library accepts."""
    digest = hashlib.sha256(json.dumps([seed, *identity]).encode()).digest()
    return int.from_bytes(digest[:4]) >> 1
