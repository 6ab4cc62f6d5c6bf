import subprocess
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from branchwork.llm import Reply, Unusable
from branchwork.workloads.research.code import digest, patch, read_code, write_code
from branchwork.workloads.research.editing.edits import apply_edits
from branchwork.workloads.research.editing.reply import split_reply
from branchwork.workloads.research.prompting.listing import listing

OLD = "def f(x):\n    if x:\n        return 1\n    return 0\n"
NEW = OLD.replace("return 1", "return 2")
DRAFT = OLD.replace("return 1", "return 3")
HUNK = "     if x:\n-        return 1\n+        return 2\n"
ONE = {"solution.py": OLD}
TWO = {"solution.py": OLD, "lib/other.py": "Y = 1\n"}
MARKED = {"solution.py": f"A = 1\n# EVOLVE-BLOCK-START\n{OLD}# EVOLVE-BLOCK-END\nB = 2\n"}


def edit(old="        return 1", new="        return 2"):
    return f"<<<<<<< SEARCH\n{old}\n=======\n{new}\n>>>>>>> REPLACE"


def applied(reply, code=ONE):
    edits = split_reply(Reply(content=reply).text, code)[1]
    return apply_edits(code, edits, lambda name: name.startswith("lib/"))


@pytest.mark.parametrize(
    "reply",
    [
        f"Idea.\n```python\n{NEW}```\nThat is all.",
        f"<think>\n```python\nx = 1\n```\n</think>Idea.\n```\n{NEW}```",
        f"Idea.\n~~~py\n{NEW}~~~",
        f"Idea.\n````python\n{NEW}````",
        f"Idea.\n```python\n{NEW}```".replace("\n", "\r\n"),
        f"1. Idea.\n```python\n{NEW}```".replace("\n", "\n   "),
        f"Idea.\n```python\n{NEW}```\nRun `solution.py` so:\n```bash\npython solution.py\n```",
        f"Idea.\n{edit()}",
        f"Idea.\n```python\n{edit()}\n```\nDone.",
        f"Idea.\n```diff\nsolution.py\n{edit()}\n```".replace("\n", "\r\n"),
        edit("        return 1  ", "        return 2"),
        edit("return 1", "return 2"),
        edit("if x:\n    return 1", "if x:\n    return 2"),
        edit("  if x:\n    return 1", "  if x:\n    return 2"),
        edit("\tif x:\n\t\treturn 1", "\tif x:\n\t\treturn 2"),
        edit("if x:\n        return 1", "if x:\n        return 2"),
        edit("\n        return 1\n", "\n        return 2\n"),
        edit("urn 1", "urn 2"),
        edit(new="        return 3") + "\n\n" + edit("        return 3"),
        f"Idea: ```python\n{NEW}```",
        NEW,
        f"Idea.\n<think>\n{edit(new='        return 3')}\n</think>\n{edit()}",
        f"```python\n{OLD}```\n```python\n{NEW}```",
        f"{edit()}\n```python\nprint(f(1))\n```",
        f"The cause, in `solution.py`:\n```python\nreturn 1  # too low\n```\nRaise it.\n{edit()}",
        f"It raised\n```\nTraceback (most recent call last):\nKeyError: 1\n```\n```python\n{NEW}```",
        f"We want\n```\nf(x) = 2 · [x ≠ 0]\n```\nSo:\n```python\n{NEW}```\nUsage:\n```python\nf(1)\n```",
        f"Something like\n```python\n{DRAFT}```\nis too much.\n{edit()}",
        f"{edit()}\nThe function now reads:\n```python\n{NEW}```",
        f"solution.py\n```python\n{NEW}```\nAs an edit:\n{edit()}",
        f"solution.py\n```python\n{DRAFT}```\nOne fix:\n{edit('        return 3')}",
        f"{edit()}\nAlternatively one could write:\n```python\n{DRAFT}```",
        f"A first try:\n```python\n{DRAFT}```\nThat overshoots. Final version:\n```python\n{NEW}```",
        f"{edit(new='        return 3')}\nWait, that overshoots:\n{edit()}",
        f"{edit()}\nIn short:\n{edit()}",
        "**Before:**\n```python\n        return 1\n```\n**After:**\n```python\nreturn 2\n```",
        "Replace\n```python\nif x:\n    return 1\n```\nwith\n```python\nif x:\n    return 2\n```",
        f"The line\n```python\nreturn 1\n```\nis low. New code:\n```python\n{NEW}```",
        f"```diff\n--- a/solution.py\n+++ b/solution.py\n@@ -70,2 +70,9 @@ def f(x):\n{HUNK}```",
        f"Idea.\n\ndiff --git a/solution.py b/solution.py\n@@ ... @@\n{HUNK}\n- This is a remark.",
        f"```diff\n{HUNK}```",
        f"```diff\n{HUNK}```\n{edit()}",
        f"```diff\n{HUNK}```\n```python\n{NEW}```",
        f"Idea.\n*** Begin Patch\n*** Update File: solution.py\n@@ def f(x):\n{HUNK}*** End Patch\nDone.",
        f"```python\n# the one change\ndef f(x):\n{edit()}\n```",
        f"```python\n{edit()}",
        edit(new="        return 2\n======="),
        edit("```python\n        return 1\n```", "```python\n        return 2\n```"),
        edit("    if x:\n\n        return 1", "    if x:\n        return 2"),
        edit().replace("<<<<<<< ", "<<<<< ").replace(">>>>>>> ", ">>>>>>>> "),
    ],
)
def test_replies_as_models_write_them_are_applied(reply):
    assert applied(reply) == {"solution.py": NEW}


@pytest.mark.parametrize(
    "reply",
    [
        f"solution.py\n```python\n{NEW}```",
        f"**`solution.py`**:\n\n```python\n{NEW}```",
        f"Solution.py:\n```python\n{NEW}```",
        f"### File: ./solution.py\n```python\n{NEW}```",
        f"Here is the new `solution.py`:\n```python\n{NEW}```",
        f"```python:solution.py\n{NEW}```",
        f'```python title="solution.py"\n{NEW}```',
        f"```\nsolution.py\n{NEW}```",
        f"```\nsolution.py\n```\n```python\n{NEW}```",
        f"solution.py\n{edit()}",
        f"```python\n{NEW}```",
        f"1. **Updated `solution.py`** (whole):\n```python\n{NEW}```",
        f'<file path="solution.py">\n```python\n{NEW}```\n</file>',
        f"=== solution.py ===\nThis returns more.\n```python\n{NEW}```",
        f"/work/code/solution.py\n{edit()}",
        f"Unlike `lib/other.py`, this matters:\n{edit()}",
        f"Then `lib/other.py` sees\n```python\nf(1) == 2\n```\n{edit()}",
        f"`np.sum`:\n{edit()}",
        edit().replace("SEARCH", "SEARCH solution.py"),
        f"lib/other.py\n```python\nY = 1\n```\nstays.\n\nsolution.py\n```python\n{NEW}```",
        edit(),
    ],
)
def test_the_file_is_found_among_several(reply):
    assert applied(reply, TWO) == TWO | {"solution.py": NEW}


def test_several_files_are_edited_and_made_at_once():
    reply = f"Idea.\n\nOther.py\n{edit('Y = 1', 'Y = 2')}\n\n```python\n# lib/new.py\nZ = 3\n```\nMore."
    assert applied(reply, TWO) == TWO | {"lib/other.py": "Y = 2\n", "lib/new.py": "# lib/new.py\nZ = 3\n"}
    assert split_reply(reply, TWO)[0] == "Idea.\n\nMore."


@pytest.mark.parametrize(
    ("prose", "hypothesis"),
    [
        ("Sort first.\n\nHere's the improved solution.py in python:", "Sort first."),
        ("**Hypothesis:** Sort first.", "Sort first."),
        ("## Hypothesis\nSort first.", "Sort first."),
        ("Sort first. Here is how: ", "Sort first."),
        ("Here is my idea. Sort first:", "Here is my idea. Sort first:"),
        ("Here is a version that sorts first:", "Here is a version that sorts first:"),
    ],
)
def test_a_heading_and_the_announcement_of_the_code_are_no_part_of_the_hypothesis(prose, hypothesis):
    assert split_reply(f"{prose}\n```python\n{NEW}```", ONE)[0] == hypothesis


@pytest.mark.parametrize(
    ("reply", "code", "reason"),
    [
        ("Only an idea.", ONE, "no edit"),
        (f"```python\n{NEW}", ONE, "never closed"),
        (f"solution.py\n```\n{NEW}```\nsolution.py\n```\n{DRAFT}```", ONE, "more than once"),
        (f"{edit()}\nAlso add this at the top:\n```python\nimport os\n```", ONE, "`import os` is not known"),
        ("```python\nZ = 1\n```", TWO, "names no file"),
        (edit("Y = 1", "Y = 2"), {"solution.py": "Y = 10\n"}, "is not in"),
        (edit("if x:\n    return 7"), ONE, "closest lines are:\n    if x:\n        return 1"),
        (edit(new="        return 2\n=======\n        return 3"), ONE, "needs exactly one"),
        (edit("    if x:\n        return 1", "    if not x:\n        ..."), ONE, "left out"),
        (f"```python\nimport os\n{edit()}\n```", ONE, "outside SEARCH and REPLACE"),
        (f"{edit()}\n{edit('return 7')}", ONE, "`return 7` is not in solution.py"),
        (edit("return"), ONE, "2 times"),
        (edit(""), ONE, "is empty"),
        (edit().replace("=======\n", ""), ONE, "needs exactly one"),
        (edit().replace(">>>>>>> REPLACE", ""), ONE, "no REPLACE line"),
        (edit().replace("<<<<<<< SEARCH", ""), ONE, "no SEARCH line"),
        (edit("if x:\nreturn 1", "if x:\nreturn 2"), ONE, "not indented"),
        ("```diff\n@@ -7 +7 @@\n-A = 1\n+A = 2\n```", {"solution.py": "A = 1\nA = 1\n"}, "2 times"),
        ("```diff\n@@ -3,0 +3 @@\n+A = 2\n```", ONE, "place is unknown"),
        ("*** Begin Patch\n*** Delete File: solution.py\n*** End Patch", ONE, "cannot be deleted"),
        (f"```python\n# faster\n{OLD}\n```", ONE, "changes nothing"),
        ("```python\ndef f(:\n```", ONE, "not valid Python: line 1"),
        ("```python\nx = '\0'\n```", ONE, "not valid Python"),
        (f"judge.py\n```python\n{NEW}```", ONE, "judge.py may not be edited"),
        (f"lib/../../up.py\n```python\n{NEW}```", TWO, "may not be edited"),
        (f"lib/other.py/x.py\n```python\n{NEW}```", TWO, "may not be edited"),
        (edit("A = 1", "A = 2"), MARKED, "outside the lines"),
        (edit("# EVOLVE-BLOCK-END\nB = 2", "B = 3\n# EVOLVE-BLOCK-END"), MARKED, "outside the lines"),
        (f"```python\n# EVOLVE-BLOCK-START\n{NEW}```", MARKED, "must stay"),
    ],
)
def test_what_cannot_be_applied_is_refused_with_the_reason(reply, code, reason):
    with pytest.raises(Unusable, match=reason):
        applied(reply, code)


def test_a_diff_or_a_pair_of_blocks_for_another_place_is_applied_beside_an_edit():
    pair = "Replace\n```\nreturn 0\n```\nwith\n```\nreturn 5\n```"
    for other in (pair, "```diff\n-    return 0\n+    return 5\n```"):
        assert applied(f"{edit()}\n{other}") == {"solution.py": NEW.replace("0", "5")}


def test_the_hypothesis_holds_no_quoted_code():
    reply = f"It is low.\n```python\nreturn 1\n```\nRaise it.\n```bash\npython solution.py\n```\n{edit()}"
    assert split_reply(reply, ONE)[0] == "It is low.\nRaise it."


@pytest.mark.parametrize("inner", ["```python\nf(1)\n```", "```\nf(1)\n```", "Example\n======="])
def test_a_docstring_may_hold_fences_and_underlines(inner):
    head = f'"""Use it so.\n\n{inner}\n"""\n'
    assert applied(f"```python\n{head}{NEW}```\nRun:\n```\n$ ls\n```") == {"solution.py": head + NEW}
    reply = f"```python\n{edit(head + OLD.rstrip(), head + NEW.rstrip())}\n```"
    assert applied(reply, {"solution.py": head + OLD}) == {"solution.py": head + NEW}


@pytest.mark.parametrize("head", ["@@ def g():", "@@ -5,1 +5,1 @@"])
def test_a_diff_tells_equal_lines_apart_by_their_function_or_number(head):
    old = "def f():\n    return 1\n\ndef g():\n    return 1\n"
    reply = f"```diff\n{head}\n-    return 1\n+    return 2\n```"
    assert applied(reply, {"solution.py": old}) == {"solution.py": old[:-2] + "2\n"}


@pytest.mark.parametrize(
    "reply",
    [
        "```diff\n--- /dev/null\n+++ b/lib/new.py\n@@ -0,0 +1 @@\n+Z = 3\n```",
        "*** Begin Patch\n*** Add File: lib/new.py\n+Z = 3\n*** End Patch",
        "Create `lib/new.py` for `solution.py`:\n```python\nZ = 3\n```",
    ],
)
def test_a_new_file_is_made(reply):
    assert applied(reply) == ONE | {"lib/new.py": "Z = 3\n"}


def test_a_string_in_a_whole_file_may_hold_an_edit():
    new = f'FORM = """\n{edit()}\n"""\n{NEW}'
    assert applied(f"```python\n{new}```") == {"solution.py": new}


@pytest.mark.parametrize(
    "block",
    [
        NEW,
        f"# EVOLVE-BLOCK-START\n{NEW}# EVOLVE-BLOCK-END\n",
        f"# ...\n# EVOLVE-BLOCK-START\n{NEW}# EVOLVE-BLOCK-END\n# The rest stays as it is.\n",
        f"A = 1\n{NEW}B = 2\n",
    ],
)
def test_the_marked_block_alone_fills_its_place(block):
    assert applied(f"```python\n{block}```", MARKED) == {
        "solution.py": MARKED["solution.py"].replace(OLD, NEW)
    }


def test_a_marked_block_within_a_function_keeps_its_indentation():
    old = "def f(x):\n    # EVOLVE-BLOCK-START\n    y = x\n    # EVOLVE-BLOCK-END\n    return y\n"
    assert applied("```python\ny = -x\n```", {"a.py": old}) == {"a.py": old.replace("= x", "= -x")}


def test_markers_allow_an_edit_between_them():
    wanted = MARKED["solution.py"].replace(OLD, NEW)
    respaced = wanted.replace("A = 1\n", "A = 1\n\n\n")
    assert applied(edit(), MARKED) == applied(f"```\n{respaced}```", MARKED) == {"solution.py": wanted}


def test_a_file_from_windows_stays_one_and_its_patch_applies(tmp_path):
    before = {"my code.py": "\ufeff" + OLD.replace("\n", "\r\n"), "lib/other.py": "Y = 1"}
    after = applied(f"{edit()}\n{edit('Y = 1', 'Y = 2')}\nlib/new.py\n```\nZ = 1\n```", before)
    assert after["my code.py"] == "\ufeff" + NEW.replace("\n", "\r\n")
    write_code(before, tmp_path)
    subprocess.run(["git", "apply"], input=patch(before, after).encode(), cwd=tmp_path, check=True)
    assert read_code(tmp_path) == after


PIECES = [
    *("```", "```python", "````", "~~~", "  ```", "```text", "<<<<<<< SEARCH", "=======", ">>>>>>> REPLACE"),
    *("solution.py", "lib/new.py", "../x.py", "# EVOLVE-BLOCK-START", "# EVOLVE-BLOCK-END", "</think>", ""),
    *("A = 1", "B = 2", "    return 0", "return 1", "\tif x:", "Z = 9", "Idea.", edit(), f"```\n{NEW}```"),
]


@settings(max_examples=400)
@given(
    st.lists(st.sampled_from(PIECES) | st.text(max_size=4), max_size=9),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from([ONE, TWO, MARKED]),
)
def test_any_reply_is_refused_or_changes_only_what_it_may(pieces, line_end, code):
    with suppress(Unusable):
        after = applied(line_end.join(pieces), code)
        assert digest(after) != digest(code)
        assert all(name in code or name.startswith("lib/") for name in after)
        if code is MARKED:
            assert after["solution.py"].startswith("A = 1\n# EVOLVE-BLOCK-START\n")
            assert after["solution.py"].endswith("# EVOLVE-BLOCK-END\nB = 2\n")


@given(
    st.lists(st.booleans(), min_size=1, max_size=5),
    st.lists(st.sampled_from(PIECES[:9]), max_size=3),
    st.randoms(),
)
def test_no_edit_is_skipped_whatever_lies_between_the_edits(fenced, noise, random):
    code = {"solution.py": "".join(f"v{n} = 0\n" for n in range(len(fenced)))}
    parts = [edit(f"v{n} = 0", f"v{n} = 1") for n in range(len(fenced))]
    parts = [
        f"```\n{part}\n```" if fence else part for part, fence in zip(parts, fenced, strict=True)
    ] + noise
    random.shuffle(parts)
    try:
        assert applied("\n".join(parts), code) == {"solution.py": code["solution.py"].replace("0\n", "1\n")}
    except Unusable:
        assert noise


def test_code_in_the_prompts_own_form_is_read_back():
    code = {"notes.md": "Text\n```\nquoted\n```\n", "solution.py": NEW}
    assert applied(listing(code), {"notes.md": "Old\n", "solution.py": OLD}) == code
