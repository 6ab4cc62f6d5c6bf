import tracemalloc

from branchwork.workloads.research.running.printed import Printed


def shown(*chunks):
    printed = Printed()
    for chunk in chunks:
        printed.write(chunk.encode())
    return printed.shown(lambda text: text.replace("a-long-key", "$KEY"))


def test_each_progress_bar_leaves_its_last_state_and_colours_go():
    bars = "".join("".join(f"\repoch {epoch} {n}%" for n in range(101)) + "\r\n" for epoch in (1, 2))
    assert shown(bars, "\x1b[3", "1mdone\x1b[0m\n") == "epoch 1 100%\nepoch 2 100%\ndone"


def test_a_warning_is_shown_once_and_equal_lines_are_counted():
    warning = "fit.py:3: ConvergenceWarning: no\n  model.fit(x)\n"
    lines = shown(warning, "fold 1\n", warning, "fold 2\n", warning, "again\n" * 3).splitlines()
    assert lines == [*warning.splitlines(), "fold 1", "fold 2", "again [3 times]"]


def test_a_long_output_keeps_its_beginning_and_its_end_and_no_part_of_a_key():
    text = shown("first\n", *(f"{n} a-long-key\n" for n in range(200_000)), "NameError")
    assert text.startswith("first\n0 $KEY\n")
    assert text.endswith("199999 $KEY\nNameError")
    assert 5900 < len(text) < 6100
    assert "long" not in text


def test_endless_output_takes_little_memory():
    printed = Printed()
    tracemalloc.start()
    for _ in range(1000):
        printed.write(b"x" * 2**16)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5 * 2**20
