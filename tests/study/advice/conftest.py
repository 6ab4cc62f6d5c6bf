import sys
from textwrap import dedent
from uuid import uuid4

import pytest


@pytest.fixture
def own_agent(tmp_path, monkeypatch):
    """Writes a user's agent, whose `methods` replace those of a plain one, and gives its `module:Class`."""
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    plain = """
        import random, sys, threading

        class Plain:
            def __init__(self, space, seed, goal):
                self.random, self.told = random.Random(seed), []
            def tell(self, x, y):
                self.told.append(y)
                return {}
            def ask(self, n):
                rates = [self.random.uniform(0.01, 1) for _ in range(n)]
                return [{}] * n, [{"lr": rate, "activation": "relu"} for rate in rates]
            def report(self):
                return {"told": len(self.told)}
    """

    def write(*methods):
        module = f"mine_{uuid4().hex}"
        body = "".join(f"    {line}\n" for line in methods or ["pass"])
        (tmp_path / f"{module}.py").write_text(f"{dedent(plain)}\nclass Mine(Plain):\n{body}")
        return f"{module}:Mine"

    return write
