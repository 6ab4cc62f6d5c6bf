"""The version of a function covers what it refers to, and nothing else."""

import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.tree import DecisionTreeClassifier

from branchwork.workloads.value_hash import ValueHasher

NOTEBOOK = """
import abc, collections, dataclasses, enum, functools, typing
from random import gauss
import numpy as np, pydantic

class Mode(enum.Enum):
    FAST, FULL, HALF = "fast", "full", "half"

MODES = set(Mode)

@dataclasses.dataclass
class Config(abc.ABC, typing.Generic[typing.TypeVar("T")]):
    names: set
    rate: float = 0.1
    @property
    def double(self):
        return self.rate * 2

class Checked(pydantic.BaseModel):
    depth: int = 3

class Scorer:
    def __init__(self, bias):
        self.bias, self.me = bias, self
    def score(self, x):
        return helper(x, key=1) + self.bias

def helper(x, *, key, power=2):
    return [helper(x - 1, key=key) if x in {"a", "b", "c"} else target for _ in "x"][0] ** power

def make(offset):
    return lambda: offset

target, unrelated = 0.2, 1
array, config, closed = np.arange(12.0).reshape(3, 4)[:, ::2], Config({"p", "q", "r", "s"}), make(7)
bound, pair = functools.partial(Scorer(5).score, 6), collections.namedtuple("Pair", "a b")(1, [8])

def objective(params, scale=1.5):
    return bound() + array.sum() + config.double + closed() + gauss(0, 1), pair, MODES, Checked()
"""


def version(source):
    exec(source, cells := {"__name__": "__main__"})
    return (hasher := ValueHasher()).hash(cells["objective"]), hasher.met_unpicklable


def printed(program, hash_seed):
    variables = os.environ | {"PYTHONHASHSEED": hash_seed}
    return subprocess.check_output([sys.executable, "-c", program], env=variables, text=True).splitlines()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("0.2, 1", "0.3, 1"),
        ("power=2", "power=3"),
        ("key=1", "key=1.0"),
        ("scale=1.5", "scale=2"),
        ("+ self.bias", "- self.bias"),
        ("rate * 2", "rate * 3"),
        ("rate: float = 0.1", "rate: float = 0.2"),
        ("Scorer(5)", "Scorer(4)"),
        ("score, 6", "score, 5"),
        ("make(7)", "make(8)"),
        ("[8]", "[9]"),
        ('"s"}', '"t"}'),
        ('"fast"', '"slow"'),
        ("int = 3", "int = 4"),
        ("::2", "1::2"),
    ],
)
def test_a_change_to_what_it_refers_to_is_a_new_version(old, new):
    assert version(NOTEBOOK.replace(old, new)) != version(NOTEBOOK)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("0.2, 1", "0.2, 2"),
        ("\nclass Mode", "\n\n# moved\nclass Mode"),
        ("1.5):", '1.5):\n    """Told."""\n    # and why'),
        ("def objective", "import pickle, cloudpickle; cloudpickle.dumps([config, bound])\ndef objective"),
    ],
)
def test_any_other_change_is_not(old, new):
    assert version(NOTEBOOK.replace(old, new)) == (version(NOTEBOOK)[0], False)


def test_another_process_finds_the_same_version():
    program = (
        f"{NOTEBOOK}\nfrom {ValueHasher.__module__} import ValueHasher\nprint(ValueHasher().hash(objective))"
    )
    assert printed(program, "1") == printed(program, "2") == [version(NOTEBOOK)[0]]


def test_tables_models_and_tensors_count_by_their_content():
    def build(k):
        table = pd.DataFrame({"n": [1, 2], "s": ["a", f"b{k}"], "t": pd.to_datetime(["2020", "2021"])})
        tree = DecisionTreeClassifier(random_state=0).fit([[0], [1 + k]], [0, 1])
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(k)
            tensors = [torch.nn.Linear(2, 2), torch.rand(3).bfloat16(), torch.rand(2, 2).to_sparse()]
        return [table, table["s"], tree, np.array(["a", k], object), *tensors]

    first, again, changed = (list(map(ValueHasher().hash, values)) for values in list(map(build, (0, 0, 1))))
    assert first == again
    assert set(first).isdisjoint(changed)


def test_a_long_chain_of_references_is_followed_to_its_end():
    chains = [[0], [1]]
    for _ in range(5000):
        chains = [[chain] for chain in chains]
    assert len({ValueHasher().hash(chain) for chain in chains}) == 2
