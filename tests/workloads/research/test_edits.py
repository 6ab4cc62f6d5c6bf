import subprocess
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from branchwork.llm import Reply, Unusable
from branchwork.workloads.research.briefing import listing
from branchwork.workloads.research.code import digest, patch, read_code, write_code
from branchwork.workloads.research.edits import apply_edits
from branchwork.workloads.research.reply import split_reply

OLD = "def f(x):\n    if x:\n        return 1\n    return 0\n"
NEW = OLD.replace("return 1", "return 2")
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
        (f"Idea: ```python\n{NEW}```", ONE, "start of a line"),
        (f"```python\n{OLD}```\n```python\n{NEW}```", ONE, "names no file"),
        (f"{edit()}\n```python\nprint(f(1))\n```", ONE, "names no file"),
        (f"solution.py\n```\n{NEW}```\nsolution.py\n```\n{OLD}```", ONE, "more than once"),
        (f"```python\n{NEW}```", TWO, "names no file"),
        (f"```python\nimport os\n{edit()}\n```", ONE, "outside SEARCH and REPLACE"),
        (f"{edit()}\n{edit('return 7')}", ONE, "`return 7` is not in solution.py"),
        (edit("return"), ONE, "2 times"),
        (edit(""), ONE, "is empty"),
        (edit().replace("=======\n", ""), ONE, "needs exactly one"),
        (edit().replace(">>>>>>> REPLACE", ""), ONE, "no REPLACE line"),
        (edit().replace("<<<<<<< SEARCH", ""), ONE, "no SEARCH line"),
        (edit("if x:\nreturn 1", "if x:\nreturn 2"), ONE, "not indented"),
        ("```diff\n@@ -3 +3 @@\n-        return 1\n+        return 2\n```", ONE, "unified diff"),
        (f"```python\n# faster\n{OLD}\n```", ONE, "changes nothing"),
        ("```python\ndef f(:\n```", ONE, "not valid Python: line 1"),
        ("```python\nx = '\0'\n```", ONE, "not valid Python"),
        (f"judge.py\n```python\n{NEW}```", ONE, "judge.py may not be edited"),
        (f"lib/../../up.py\n```python\n{NEW}```", TWO, "may not be edited"),
        (f"lib/other.py/x.py\n```python\n{NEW}```", TWO, "may not be edited"),
        (edit("A = 1", "A = 2"), MARKED, "outside the lines"),
        (edit("# EVOLVE-BLOCK-END\nB = 2", "B = 3\n# EVOLVE-BLOCK-END"), MARKED, "outside the lines"),
        (f"```python\n{NEW}```", MARKED, "must stay"),
    ],
)
def test_what_cannot_be_applied_is_refused_with_the_reason(reply, code, reason):
    with pytest.raises(Unusable, match=reason):
        applied(reply, code)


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
