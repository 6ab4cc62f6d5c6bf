import pytest

from branchwork.llm import Unusable
from branchwork.workloads.research.editing.edits import apply_edits
from branchwork.workloads.research.editing.file_editor import Doubtful
from branchwork.workloads.research.editing.reply import split_reply

LIBRARY = """import math

RATE = 1


def helper(x):
    return math.sqrt(x)


def other(x):
    return x


def value():
    return helper(RATE)


class Model:
    def fit(self, x):
        self.mean = x

    def predict(self):
        return self.mean
"""
SCRIPT = """import pandas as pd
from sklearn.linear_model import Ridge

train = pd.read_csv("input/train.csv")
test = pd.read_csv("input/test.csv")
model = Ridge()
model.fit(train[["x"]], train.y)
test["y"] = model.predict(test[["x"]])
test.to_csv("submission.csv")
"""
PROGRAM = """#include <stdio.h>
int twice(int x) {
    return 2 * x;
}
int main(void) {
    printf("%d", twice(1));
}
"""
SETTINGS = "rate: 1\ndepth: 2\nleaves: 3\n"
VALUE = "def value():\n    return helper(2)\n"
RAISED = LIBRARY.replace("helper(RATE)", "helper(2)")


def applied(old, block, lead="Idea.", name="idea.py", **keys):
    code = {name: old}
    return apply_edits(code, split_reply(f"{lead}\n```\n{block}```", code)[1], lambda _: False, **keys)[name]


@pytest.mark.parametrize(
    "lead", ["Idea.", "idea.py", "In `idea.py`, replace `value` with:", "The whole file:"]
)
@pytest.mark.parametrize(
    ("block", "wanted"),
    [
        (VALUE, RAISED),
        (f"# ... helpers unchanged ...\n{VALUE}", RAISED),
        (f"...\n{VALUE}...\n", RAISED),
        (f"import math\n\n# (other functions as before)\n\n{VALUE}", RAISED),
        (
            "    def predict(self):\n        return -self.mean\n",
            LIBRARY.replace("return self", "return -self"),
        ),
        (
            "class Model:\n    # ... existing ...\n\n    def predict(self):\n        return -self.mean\n",
            LIBRARY.replace("return self", "return -self"),
        ),
        (
            "import os\n\ndef two():\n    return os.X\n\ndef value():\n    return helper(two())\n",
            "import os\n"
            + LIBRARY.replace("(RATE)", "(two())").replace(
                "def value", "def two():\n    return os.X\n\ndef value"
            ),
        ),
    ],
)
def test_changed_definitions_are_spliced_in(lead, block, wanted):
    assert applied(LIBRARY, block, lead) == wanted


def test_one_changed_line_with_no_marker_is_spliced_in():
    assert applied(LIBRARY, "RATE = 5\n") == LIBRARY.replace("RATE = 1", "RATE = 5")
    assert applied(SCRIPT, "model = Ridge(10)\n", "idea.py") == SCRIPT.replace("Ridge()", "Ridge(10)")
    assert applied("A = 1\nprint(A)\n", "A = 2\n") == "A = 2\nprint(A)\n"


def test_a_snippet_after_a_quotation_of_the_whole_file_does_not_replace_it():
    assert applied(LIBRARY, VALUE, f"Before:\n```\n{LIBRARY}```\nAfter:") == RAISED


def test_several_snippets_are_all_spliced_in():
    lead = f"First:\n```python\n{VALUE}```\nSecond:"
    assert applied(LIBRARY, "RATE = 5\n", lead) == RAISED.replace("RATE = 1", "RATE = 5")


@pytest.mark.parametrize(
    "user",
    [
        "import idea\nprint(idea.B)\n",
        "import idea as it\nprint(it.B)\n",
        "from idea import B\n",
        "from idea import *\nprint(B)\n",
        "spec = importlib.util.spec_from_file_location('program', path)\nprint(program.B)\n",
    ],
)
def test_what_another_file_uses_is_kept(user):
    assert applied("A = 1\nB = 2\n", "A = 5\n", "idea.py", others={"run.py": user}) == "A = 5\nB = 2\n"
    with pytest.raises(Unusable, match="lacks `B`"):
        applied("A = 1\nB = 2\n", "C = 5\n", "idea.py", others={"run.py": user}, doubted=["idea.py"])


@pytest.mark.parametrize(
    ("name", "old", "block"),
    [
        ("idea.py", LIBRARY, "def value():\n    # ... as before ...\n    return 2\n"),
        ("idea.py", LIBRARY, "def value():\n    y = helper(2)\n"),
        ("idea.py", LIBRARY, "    return helper(2)\n"),
        ("idea.py", LIBRARY, RAISED.replace("return math.sqrt(x)", "...")),
        ("idea.py", LIBRARY, RAISED.replace("return math.sqrt(x)", "pass  # same as before")),
        ("idea.py", SCRIPT, 'train["x"] *= 2\nmodel.fit(train[["x"]], train.y)\n'),
        (
            "idea.py",
            SCRIPT,
            SCRIPT.partition("model =")[0] + "train = train.dropna()\n# rest of the script\n",
        ),
        ("idea.c", PROGRAM, "int twice(int x) {\n    return x + x;\n}\n"),
        ("idea.c", PROGRAM, PROGRAM.replace("return 2 * x;", "/* ... */")),
        ("idea.yaml", SETTINGS, "rate: 5\n# other keys unchanged\n"),
    ],
)
def test_a_part_that_cannot_be_placed_is_refused_however_often_it_is_given(name, old, block):
    with pytest.raises(Unusable, match="is only a part"):
        applied(old, block, name, name, doubted=[name])


@pytest.mark.parametrize(
    ("name", "old", "block"),
    [
        ("idea.py", LIBRARY, "X = 1\n"),
        ("idea.py", SCRIPT, SCRIPT.partition("model =")[0] + 'print("rows", len(train))\n'),
        ("idea.yaml", SETTINGS, "rate: 5\n"),
        ("idea.txt", "".join(f"Rule {n}.\n" for n in range(9)), "Be brief.\n"),
    ],
)
def test_a_doubtful_block_is_whole_only_when_it_is_given_again_under_its_name(name, old, block):
    for lead, doubted in ((name, []), ("Idea.", [name])):
        with pytest.raises(Doubtful):
            applied(old, block, lead, name, doubted=doubted)
    assert applied(old, block, name, name, doubted=[name]) == block


@pytest.mark.parametrize(
    ("old", "block", "lead"),
    [
        ("SCORE = 1\n", "SCORE = 2\n", "Idea."),
        ("SCORE = 10\n", "SCORE = 1\n", "Idea."),
        ("SCORE = 1\nraise ValueError\n", "SCORE = 1\n", "Idea."),
        ("print('nothing yet')\n", SCRIPT, "Idea."),
        ('"""Write me."""\n', SCRIPT, "Idea."),
        (SCRIPT, "import pandas\npandas.read_csv('input/sample.csv').to_csv('submission.csv')\n", "Idea."),
        (
            SCRIPT,
            SCRIPT.replace("model = Ridge()", "# Same as before, but stronger\nmodel = Ridge(9)"),
            "Idea.",
        ),
        (SCRIPT, SCRIPT.replace("model = Ridge()", "x = train.values[..., 0]\nmodel = Ridge(9)"), "Idea."),
        (
            LIBRARY.partition("class")[0].replace("other", "_").replace("(RATE)", "(_(RATE))"),
            "def value():\n    return 2\n",
            "Idea.",
        ),
        (LIBRARY, "def value():\n    return 2\n", "Here is the complete new file:"),
    ],
)
def test_a_true_rewrite_is_taken_at_once(old, block, lead):
    assert applied(old, block, lead) == block


def test_a_definition_may_go_if_its_user_is_edited_too():
    code = {"a.py": "A = 1\nB = 2\n", "b.py": "from a import B\nC = 3\n"}

    def with_user(user):
        reply = f"a.py\n```\nA = 5\n```\nb.py\n```\n{user}```"
        return apply_edits(code, split_reply(reply, code)[1], lambda _: False)

    assert with_user("from a import A\n") == {"a.py": "A = 5\n", "b.py": "from a import A\n"}
    with pytest.raises(Unusable, match="lacks `B`"):
        with_user("from a import B\nC = 4\n")
