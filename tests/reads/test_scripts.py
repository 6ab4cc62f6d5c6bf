"""What is seen of a script, which runs in a copy of the campaign's folder."""

import pytest

from support.reading import PYTHON


def test_a_script_counts_the_originals_of_what_it_read_and_its_inputs(project):
    code = """
        import helper, subprocess
        subprocess.run(['sh', 'part.sh'])
        open('results.csv', 'w').write('1'); open('results.csv').read()
        print('score =', open('data/level').read())
    """
    project.write(
        {"s.py": code, "helper.py": "", "part.sh": "cat table.csv >/dev/null; sed -i.old s/1/2/ config.yaml"}
    )
    project.write({"table.csv": "1", "config.yaml": "1", "results.csv": "", "plot.py": "", "data/level": "1"})
    reads = project.script(PYTHON, "s.py", inputs=["data"])
    read = {"s.py", "helper.py", "part.sh", "table.csv", "config.yaml", "data/", "data/level"}
    assert (reads.files.keys(), reads.libraries, project.changes(reads)) == (read, {}, [])
    assert project.script(PYTHON, "s.py", inputs=["data"]) == reads
    project.write({"data/more": "1", "table.csv": "2", "plot.py": "x = 1"})
    assert project.changes(reads) == ["data/", "table.csv"]


@pytest.mark.parametrize(("ending", "timeout"), [("exit 1", None), ("sleep 60", "1s")])
def test_a_script_that_fails_or_is_ended_has_its_reads_too(project, ending, timeout):
    project.write({"s.sh": f"cat a.csv; {ending}", "a.csv": "1", "b.csv": "1"})
    project.script("sh", "-c", "echo score = 1")  # so that the time is not spent on starting
    assert project.script("sh", "s.sh", fails=True, timeout=timeout).files.keys() == {"s.sh", "a.csv"}


def test_an_input_in_which_a_script_keeps_a_cache_still_counts(project):
    project.write({"s.py": "open('data/cache.pkl', 'w').write('1'); print('score = 1')", "data/a.h5": "1"})
    reads = project.script(PYTHON, "s.py", inputs=["data"])
    project.script(PYTHON, "s.py", inputs=["data"])
    assert project.changes(reads) == []
    project.write({"data/a.h5": "2"})
    assert project.changes(reads) == ["data/**/*.h5"]
