"""What is seen of a script, which runs in a copy of the campaign's folder."""

import pytest

from support.reading import PYTHON, write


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


def test_what_the_copy_lacks_is_no_change(project):
    code = """
        import glob
        for name in glob.glob('data/*/*.csv'): open(name).read()
        try: open('local.yaml')
        except OSError: print('score = 1')
    """
    project.write({"s.py": code, ".gitignore": "local.yaml\nbig.*", "local.yaml": "", "conf/a.txt": "1"})
    project.write({"data/x/a.csv": "1", "data/x/big.csv": "1", "conf/big.txt": "1"})
    (project.folder / "data/empty").mkdir()
    reads = project.script(PYTHON, "s.py", "conf", str(project.folder))
    assert project.changes(reads) == []
    project.write({"data/x/b.csv": "1", "data/y/a.csv": "1", "conf/a.txt": "2"})
    assert project.changes(reads) == ["conf/", "data/*/ (names)", "data/x/*.csv (names)"]


def test_a_file_outside_that_the_code_names_for_a_native_library_counts(project):
    write(project.outside, {"table.h5": "1", "notes.txt": ""})
    code = f"""
        import ctypes, ctypes.util
        TABLE, UNUSED = '{project.outside}/table.h5', '{project.outside}/notes.txt'
        ctypes.CDLL(ctypes.util.find_library('c')).fopen(TABLE.encode(), b'r')
        print('score = 1')
    """
    project.write({"s.py": code})
    assert project.script(PYTHON, "s.py").files.keys() == {"s.py", f"{project.outside}/table.h5"}
